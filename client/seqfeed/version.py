"""The version. A worker and a coordinator work together only if theirs is the same."""

VERSION = "0.2.0"
