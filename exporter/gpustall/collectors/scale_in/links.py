"""What causes the scale-in findings."""

from gpustall.domain.links import BLAMED, FindingMatcher, Link, needs_action

LINKS = (Link(FindingMatcher("scale_in"), FindingMatcher("scale_in", ("probe_marked_none",), needs_action), BLAMED),)
