//! What the engine needs from whoever drives it.

use async_trait::async_trait;
use nodeyard_model::{Plan, StepId};
use nodeyard_seams::Result;

/// Who is at work, as the holder of locks.
#[derive(Debug, Clone)]
pub struct Operator {
    /// The same for every run from one state folder on one computer, and for no other.
    pub identity: String,
    /// The user, computer and process, for people.
    pub description: String,
}

/// The user's side of an `apply`.
#[async_trait]
pub trait Front: Send + Sync + 'static {
    /// Sees each plan before any of its steps runs. An error ends the run there.
    async fn approve(&self, plan: &Plan) -> Result<()>;

    /// Hears what becomes of a step of the plan last approved.
    fn notify(&self, step: StepId, event: Event<'_>);

    /// Returns when the run should stop, such as on Ctrl-C.
    async fn stopped(&self);
}

/// What becomes of a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event<'a> {
    /// All that it needs is done, and it begins.
    Started,
    /// It has turned to this.
    Doing(&'a str),
    /// It is done.
    Succeeded,
    /// It failed. The run's report says why.
    Failed,
}
