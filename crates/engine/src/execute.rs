//! Runs a graph of steps, as many at once as it allows.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use nodeyard_model::{Report, Step};
use nodeyard_seams::Result;

/// The most steps under way. It is well above the most control planes, which wait for each other.
const STEPS_AT_ONCE: usize = 64;

/// After a failure, the steps under way get this long to report faults of their own.
const GRACE: Duration = Duration::from_millis(1500);

/// Performs each step once all that it needs have succeeded. After a failure, no further step starts.
pub async fn graph<'a, F>(steps: &'a [Step], perform: impl Fn(&'a Step) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut unmet: Vec<usize> = steps.iter().map(|step| step.needs.len()).collect();
    let mut dependents = vec![Vec::new(); steps.len()];
    for step in steps {
        step.needs.iter().for_each(|&need| dependents[need].push(step));
    }
    let mut ready: VecDeque<&Step> = steps.iter().filter(|step| step.needs.is_empty()).collect();
    let mut running = FuturesUnordered::new();

    let mut report: Report = loop {
        while running.len() < STEPS_AT_ONCE
            && let Some(step) = ready.pop_front()
        {
            let work = perform(step);
            running.push(async move { work.await.map(|()| step.id) });
        }
        match running.next().await {
            None => return Ok(()),
            Some(Err(report)) => break report,
            Some(Ok(done)) => {
                for dependent in &dependents[done] {
                    unmet[dependent.id] -= 1;
                    ready.extend((unmet[dependent.id] == 0).then_some(dependent));
                }
            }
        }
    };
    let others = async {
        while let Some(outcome) = running.next().await {
            report.merge(outcome.err().unwrap_or_default());
        }
    };
    let _ = tokio::time::timeout(GRACE, others).await;
    Err(report)
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use nodeyard_model::{Action, Finding};
    use tokio::time::{Instant, sleep};

    use super::*;

    fn steps(needs: &[&[usize]]) -> Vec<Step> {
        let step = |(id, needs): (usize, &&[usize])| Step {
            id,
            action: Action::Join,
            node: None,
            needs: needs.to_vec(),
        };
        needs.iter().enumerate().map(step).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn each_step_starts_as_soon_as_its_needs_are_met() {
        let (began, starts) = (Instant::now(), Mutex::new(Vec::new()));
        let seconds = [1, 5, 1, 1];
        let steps = steps(&[&[], &[], &[0], &[1, 2]]);
        let perform = async |step: &Step| {
            starts.lock().unwrap().push((step.id, began.elapsed().as_secs()));
            sleep(Duration::from_secs(seconds[step.id])).await;
            Ok(())
        };
        graph(&steps, perform).await.unwrap();
        assert_eq!(starts.into_inner().unwrap(), [(0, 0), (1, 0), (2, 1), (3, 5)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_brings_those_beside_it_and_stops_the_rest() {
        let steps = steps(&[&[], &[], &[], &[0]]);
        let perform = async |step: &Step| {
            sleep(Duration::from_secs([1, 2, 600, 0][step.id])).await;
            Err(Finding::internal(step.id.to_string()).into())
        };
        let report = graph(&steps, perform).await.unwrap_err();
        assert_eq!(
            report.findings.iter().map(|finding| finding.summary.as_str()).collect::<Vec<_>>(),
            ["0", "1"]
        );
    }
}
