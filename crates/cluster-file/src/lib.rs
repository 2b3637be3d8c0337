//! Reads and checks a cluster file.
