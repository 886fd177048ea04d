"""The wordings of known errors. The first signature that matches a message classifies it."""

from gpustall.analysis.errors.signatures import Signature
from gpustall.analysis.errors.user_data import remove_user_data
from gpustall.analysis.errors.wordings import application, distributed, resources

SIGNATURES: tuple[Signature, ...] = (*resources.SIGNATURES, *distributed.SIGNATURES, *application.SIGNATURES)


def find_signature(message: str, *, is_exception: bool) -> Signature | None:
    message = remove_user_data(message).lower()
    for signature in SIGNATURES:
        if is_exception or not signature.needs_exception:
            for pattern in signature.patterns:
                if pattern.search(message):
                    return signature
    return None
