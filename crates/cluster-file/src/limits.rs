//! The limits that keep the time and memory for reading a file in proportion to its size.

/// The largest file, in bytes. A caller need not read more than one byte beyond it.
pub const MAX_BYTES: usize = 1 << 20;
/// How deep maps and lists may nest, also by way of aliases.
pub const MAX_DEPTH: usize = 32;
/// How much all aliases together may repeat. Each key and value counts as its length plus one.
pub const MAX_ALIAS_BYTES: usize = 1 << 18;
/// The most problems that are shown. The rest are counted.
pub const MAX_PROBLEMS: usize = 100;
