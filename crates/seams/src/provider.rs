//! Where machines come from.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use nodeyard_model::{Finding, Name, Node, Plan, Record, Site};

use crate::{Host, Progress, Result};

/// Makes and removes machines. It touches only what bears the record's id.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Looks at the place where machines are made, for a recorded cluster or a new one.
    async fn survey(&self, record: Option<&Record>) -> Result<Site>;

    /// All that would stop `plan`, or that the user should know of, found before anything is made.
    async fn check(&self, plan: &Plan) -> Vec<Finding>;

    /// The machine of each node in the record.
    async fn list(&self, record: &Record) -> BTreeMap<Name, Power>;

    /// Makes the record's machine image, by running `recipe` on a scratch machine.
    async fn bake(&self, record: &Record, recipe: &dyn Recipe, progress: &Progress) -> Result<()>;

    /// Makes the machines' network, or what is missing of it.
    async fn create_network(&self, record: &Record) -> Result<()>;

    /// Makes a node's machine from the image, and returns once it takes commands.
    async fn create(&self, record: &Record, node: &Node, progress: &Progress) -> Result<()>;

    /// Boots a machine that exists, and returns once it takes commands.
    async fn start(&self, record: &Record, node: &Node, progress: &Progress) -> Result<()>;

    /// Removes all that was made for the cluster, finished or not. Images stay, for other clusters.
    async fn destroy(&self, record: &Record) -> Result<()>;

    /// The way to a node's machine. Nothing is contacted until it is used.
    fn host(&self, record: &Record, node: &Node) -> Arc<dyn Host>;
}

/// What a provider can tell of a machine from outside.
#[derive(Debug, Clone, PartialEq)]
pub enum Power {
    /// It is proven not to exist, or was never finished.
    Absent,
    /// It exists and doesn't run.
    Stopped,
    /// It runs.
    Running,
    /// The provider can't tell.
    Unknown(Finding),
}

/// What goes into a machine image.
#[async_trait]
pub trait Recipe: Send + Sync {
    /// Installs it, and leaves nothing that would identify this one machine.
    async fn install(&self, host: &dyn Host) -> Result<()>;
}
