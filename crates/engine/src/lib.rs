//! Observes, plans and executes; keeps the store and the locks.
