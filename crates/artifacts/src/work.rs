//! Runs parts of the work off the async threads, or side by side.

use std::io;
use std::path::Path;

use nodeyard_model::{Finding, Report};
use nodeyard_seams::Result;
use nodeyard_seams::cache::file_error;

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Finding::internal("work on the cache was cut short").caused_by(&error))?
}

/// Every value, or every fault, so that one fault hides no other.
pub fn gather<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut faults) = (vec![], None::<Report>);
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(report) => faults.get_or_insert_default().merge(report),
        }
    }
    faults.map_or(Ok(values), Err)
}

/// [`gather`] for two results of different types.
pub fn both<A, B>(results: (Result<A>, Result<B>)) -> Result<(A, B)> {
    match results {
        (Err(mut first), Err(second)) => {
            first.merge(second);
            Err(first)
        }
        (first, second) => Ok((first?, second?)),
    }
}

/// Says which file an I/O error is about.
pub trait OnFile<T> {
    /// Turns the error into "could not `verb` `path`".
    fn on_file(self, verb: &str, path: &Path) -> Result<T, Finding>;
}

impl<T> OnFile<T> for io::Result<T> {
    fn on_file(self, verb: &str, path: &Path) -> Result<T, Finding> {
        self.map_err(|error| file_error(verb, path, &error))
    }
}
