//! Downloads, verifies and caches what nodes run.
