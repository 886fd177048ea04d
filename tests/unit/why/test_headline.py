from gpustall.why.headline import MAX_HEADLINE_LENGTH, fit_summary_line


def test_a_long_first_line_loses_the_api_group_before_any_of_the_name():
    subject = "leaderworkerset.leaderworkerset.x-k8s.io/wide-decode"
    conclusion = "Waiting will not help. Cause: shared_memory_too_small."
    line = fit_summary_line(f"{subject} in namespace llm is stuck.", subject, conclusion)
    assert line == "leaderworkerset/wide-decode in namespace llm is stuck."
    assert len(f"{line} {conclusion}") <= MAX_HEADLINE_LENGTH
