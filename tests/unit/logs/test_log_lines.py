import json
import tracemalloc
from collections import defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpustall.logs.lines import MAX_LINE_BYTES, MAX_STREAMS, LogDecoder, read_log
from tests.support.harness import parse_timestamp

POD = "volcano-scheduler-5d8f7c9b64-x7k2p"
OTHER_POD = "volcano-scheduler-5d8f7c9b64-q9w4z"
HEADER = "I1225 09:05:22.512641    4501 statement.go:380] "
LOG = [
    HEADER + "Committing operations ...",
    HEADER + '"Try to allocate resource" queue="défaut" job="a/b"',
    "E1225 09:05:23.000001    4501 cache.go:1] Failed to bind pod: <",
    "\tI1225 09:05:22.512641       1 other.go:1] quoted from elsewhere",
    "panic: runtime error: index out of range",
    "",
    "goroutine 1 [running]:",
    "\t/go/src/volcano.sh/allocate.go:12 +0x1d",
    HEADER + "a message that quotes " + HEADER + "another",
    HEADER + "Discarding operations ...",
]


def make_timestamp(number):
    return f"2026-12-25T09:05:{number:02d}.{number:03d}456789Z"


def make_json_record(**fields):
    return json.dumps(fields, separators=(",", ":"))


def split_cri(line, number):
    return f"{make_timestamp(number)} stderr P {line[:20]}\n{make_timestamp(number)} stderr F {line[20:]}"


# Each framing's way to write line number n, and the stream that it should come out in.
FRAMINGS = {
    "plain": (lambda line, n: line, ""),
    "cri": (lambda line, n: f"{make_timestamp(n)} stderr F {line}", ""),
    "cri-o": (lambda line, n: f"2026-12-25T10:05:{n:02d}.5+01:00 stderr F {line}", ""),
    "cri in pieces": (split_cri, ""),
    "docker": (lambda line, n: make_json_record(log=line + "\n", stream="stderr", time=make_timestamp(n)), ""),
    "docker with a terminal": (
        lambda line, n: make_json_record(log=line + "\r\n", stream="stdout", time=make_timestamp(n)),
        "",
    ),
    "kubectl --timestamps": (lambda line, n: f"{make_timestamp(n)} {line}", ""),
    "kubectl --prefix": (lambda line, n: f"[pod/{POD}/scheduler] {line}", POD),
    "kubectl with both": (lambda line, n: f"[pod/{POD}/scheduler] {make_timestamp(n)} {line}", POD),
    "stern": (lambda line, n: f"{POD} volcano-scheduler {line}", POD),
    "stern -A -t": (lambda line, n: f"volcano-system {POD} volcano-scheduler {make_timestamp(n)} {line}", POD),
    "stern in colour": (lambda line, n: f"\x1b[96m{POD}\x1b[0m \x1b[36mscheduler\x1b[0m {line}", POD),
    "compose": (lambda line, n: f"scheduler-1  | {line}", "scheduler-1"),
    "syslog": (lambda line, n: f"Dec {n + 5:2d} 09:05:{n:02d} cp1 vc-scheduler[{n + 95}]: {line}", "cp1 vc-scheduler"),
    "journald": (lambda line, n: f"2026-12-25T09:05:{n:02d}+0000 cp1 vc-scheduler[7]: {line}", "cp1 vc-scheduler"),
    "journald json": (lambda line, n: make_json_record(MESSAGE=line, _PID="7"), ""),
    "fluent bit": (
        lambda line, n: make_json_record(
            time=make_timestamp(n), stream="stderr", log=line, kubernetes={"pod_name": POD}
        ),
        POD,
    ),
    "fluent bit, bare": (lambda line, n: make_json_record(log=line, stream="stderr", time=make_timestamp(n)), ""),
    "cri inside json": (lambda line, n: make_json_record(message=f"{make_timestamp(n)} stderr F {line}"), ""),
    "cloud logging": (lambda line, n: make_json_record(textPayload=line, resource={"labels": {"pod_name": POD}}), POD),
}


def make_framed_log(framing, lines=LOG, newline="\n"):
    write, _ = FRAMINGS[framing]
    return "".join(write(line, n) + "\n" for n, line in enumerate(lines)).replace("\n", newline).encode()


def make_bare_log(lines):
    return "".join(line + "\n" for line in lines).encode()


def decode_by_stream(chunks, **options):
    decoder, streams = LogDecoder(**options), defaultdict(bytes)
    for lines in [*(lines for chunk in chunks for lines in decoder.feed(chunk)), *decoder.finish()]:
        assert lines.data.endswith(b"\n")
        streams[lines.stream] += lines.data
    return streams


def split_at_offsets(data, offsets):
    ends = sorted(offset % (len(data) + 1) for offset in offsets)
    return [data[start:end] for start, end in zip([0, *ends], [*ends, len(data)], strict=True)]


OFFSETS = st.lists(st.integers(0, 10_000), max_size=20)


@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_framing_gives_the_bare_lines_whole_or_byte_by_byte(framing, newline):
    data, expected = make_framed_log(framing, newline=newline), {FRAMINGS[framing][1]: make_bare_log(LOG)}

    assert decode_by_stream([data]) == expected
    assert decode_by_stream(split_at_offsets(data, range(len(data)))) == expected


@given(st.sampled_from(list(FRAMINGS)), st.lists(st.sampled_from(LOG), max_size=40), OFFSETS)
def test_the_lines_are_the_same_wherever_the_bytes_are_cut(framing, lines, offsets):
    lines = [LOG[0], *lines]

    assert decode_by_stream(split_at_offsets(make_framed_log(framing, lines), offsets)) == {
        FRAMINGS[framing][1]: make_bare_log(lines)
    }


FRAGMENTS = [make_framed_log(name, LOG[:1]) for name in FRAMINGS]
FRAGMENTS += [fragment[:40] for fragment in FRAGMENTS] + [b"\n", b"\r", b"\xff", b'{"log":', b'"}', b"[" * 2000]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=20), max_size=30).map(b"".join), OFFSETS)
def test_any_bytes_are_read_and_give_the_same_wherever_they_are_cut(data, offsets):
    assert decode_by_stream(split_at_offsets(data, offsets), limit=300) == decode_by_stream([data], limit=300)


@pytest.mark.parametrize("framing", ["cri", "docker", "kubectl --timestamps", "kubectl with both", "stern -A -t"])
def test_the_first_and_last_times_come_from_the_framing(framing):
    (lines,) = read_log([make_framed_log(framing)])

    assert (lines.first_time, lines.last_time) == (
        parse_timestamp(make_timestamp(0)),
        parse_timestamp(make_timestamp(len(LOG) - 1)),
    )


def test_a_plain_log_has_no_times():
    (lines,) = read_log([make_framed_log("plain")])

    assert (lines.first_time, lines.last_time) == (None, None)


@pytest.mark.parametrize("framing", ["kubectl --prefix", "kubectl with both", "stern", "fluent bit"])
def test_pods_whose_lines_interleave_are_kept_apart(framing):
    pod_lines = make_framed_log(framing).splitlines(keepends=True)
    data = b"".join(line + line.replace(POD.encode(), OTHER_POD.encode()) for line in pod_lines)

    assert decode_by_stream([data]) == {POD: make_bare_log(LOG), OTHER_POD: make_bare_log(LOG)}


def test_ever_new_pod_names_do_not_make_ever_more_streams():
    data = make_bare_log(f"[pod/pod-{number}/main] {LOG[0]}" for number in range(500))

    streams = decode_by_stream([data])

    assert len(streams) == MAX_STREAMS
    assert b"".join(streams.values()) == make_bare_log([LOG[0]] * 500)


def test_a_line_on_stdout_does_not_break_a_split_line_on_stderr():
    data = make_bare_log(
        [
            f"{make_timestamp(1)} stderr P one ",
            f"{make_timestamp(2)} stdout F {LOG[0]}",
            f"{make_timestamp(3)} stderr F line",
        ]
    )

    assert decode_by_stream([data]) == {"": make_bare_log([LOG[0], "one line"])}


def test_a_line_that_docker_split_is_joined():
    fragments = [(HEADER + "x" * 16384)[:16384], "end\n"]
    data = make_bare_log(
        make_json_record(log=fragment, stream="stderr", time=make_timestamp(1)) for fragment in fragments
    )

    assert decode_by_stream([data]) == {"": "".join(fragments).encode()}


@pytest.mark.parametrize("framing", ["plain", "cri", "kubectl with both", "stern"])
def test_invalid_utf8_passes_as_bytes(framing):
    data = make_framed_log(framing).replace("é".encode(), b"\xff\xfe")

    assert list(decode_by_stream([data]).values()) == [make_bare_log(LOG).replace("é".encode(), b"\xff\xfe")]


def test_invalid_utf8_in_a_json_record_costs_only_that_character():
    data = make_framed_log("docker").replace(b"\\u00e9", b"\xff")

    assert decode_by_stream([data]) == {"": make_bare_log(LOG).replace("é".encode(), "\ufffd".encode())}


@pytest.mark.parametrize(
    ("start", "fragment", "end"),
    [
        (HEADER, "x" * 16384, "\n"),
        (
            f"{make_timestamp(1)} stderr P {HEADER}\n",
            f"{make_timestamp(1)} stderr P {'x' * 16384}\n",
            f"{make_timestamp(1)} stderr F \n",
        ),
    ],
    ids=["plain", "cri"],
)
def test_a_ten_megabyte_line_is_cut_to_its_head_in_bounded_memory(start, fragment, end):
    decoder = LogDecoder()
    tracemalloc.start()
    chunks = [
        lines.data for text in [start, *[fragment] * 640, end + LOG[0] + "\n"] for lines in decoder.feed(text.encode())
    ]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert b"".join(chunks) == make_bare_log([HEADER.ljust(MAX_LINE_BYTES, "x"), LOG[0]])
    assert peak < 5 * MAX_LINE_BYTES


def test_a_last_line_without_a_newline_is_kept():
    assert decode_by_stream([b"one\ntwo"]) == {"": b"one\ntwo\n"}
