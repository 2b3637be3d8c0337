//! How slow work says what it is doing.

use std::sync::Arc;

/// Receives a short phrase, such as "downloading kubelet", whenever a step turns to something else.
#[derive(Clone)]
pub struct Progress(Arc<dyn Fn(&str) + Send + Sync>);

impl Progress {
    /// Passes each phrase to `listener`.
    pub fn new(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(listener))
    }

    /// Tells no one.
    pub fn silent() -> Self {
        Self::new(|_| {})
    }

    /// Says what is happening now.
    pub fn say(&self, phrase: impl AsRef<str>) {
        (self.0)(phrase.as_ref());
    }
}
