//! The pure planner and its invariants.
