//! The lock that the cluster itself keeps, which holds between state folders and computers.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nodeyard_model::{Code, Finding, Name};
use nodeyard_seams::{ClusterApi, Holder, Lease, Progress};
use tokio::time::sleep;

use crate::Operator;
use crate::lock::held_by;

/// How long a holder that has gone silent keeps the lock.
const SECONDS: i32 = 30;
const RENEW_EVERY: Duration = Duration::from_secs(3);

fn holder(operator: &Operator) -> Holder {
    let Operator { identity, description } = operator.clone();
    Holder { identity, description, renewed: Timestamp::now(), seconds: SECONDS }
}

/// Whoever else holds a lease. A holder with our own identity is a dead run, since we hold the folder's lock.
fn rival<'a>(lease: Option<&'a Lease>, operator: &Operator) -> Option<&'a Holder> {
    lease?.holder.as_ref().filter(|holder| holder.identity != operator.identity)
}

fn refusal(name: &Name, holder: &Holder) -> Finding {
    let renewed = format!("its Lease was renewed at {:.0}, and lasts {} s", holder.renewed, holder.seconds);
    held_by(name, &holder.description).with_evidence([renewed])
}

pub async fn acquire(
    api: &dyn ClusterApi,
    operator: &Operator,
    name: &Name,
    progress: &Progress,
) -> Result<(), Finding> {
    let seen = api.lease().await?;
    if let Some(rival) = rival(seen.as_ref(), operator) {
        let age = Timestamp::now().duration_since(rival.renewed).abs();
        if age < SignedDuration::from_secs(rival.seconds.into()) {
            return Err(refusal(name, rival));
        }
        // Its clock may only differ from ours. If it lives, it renews meanwhile and the swap fails.
        progress.say(format!("making sure that {} is gone", rival.description));
        sleep(RENEW_EVERY * 3).await;
    }
    if api.swap_lease(seen.as_ref(), Some(&holder(operator))).await? {
        return Ok(());
    }
    let winner = api.lease().await?.and_then(|lease| lease.holder);
    Err(winner.map_or_else(|| held_by(name, "another run"), |winner| refusal(name, &winner)))
}

/// Fails unless the lease is still ours. One that is free was taken over and released since.
pub fn still_ours(lease: Option<&Lease>, operator: &Operator, name: &Name) -> Result<(), Finding> {
    let taker = match lease.and_then(|lease| lease.holder.as_ref()) {
        Some(holder) if holder.identity == operator.identity => return Ok(()),
        Some(rival) => &rival.description,
        None => "another run",
    };
    let summary = format!("{taker} has taken over {name}, so this run stopped");
    Err(Finding::error(Code::ClusterLocked, summary, "Apply again when that run has ended."))
}

/// Renews the lease for as long as it is ours, and returns only if it is lost.
///
/// A renewal that fails is no loss: while the API is away, no one else can take the lease either.
pub async fn keep(api: &dyn ClusterApi, operator: &Operator, name: &Name) -> Finding {
    loop {
        sleep(RENEW_EVERY).await;
        let Ok(seen) = api.lease().await else { continue };
        if let Err(lost) = still_ours(seen.as_ref(), operator, name) {
            return lost;
        }
        let _ = api.swap_lease(seen.as_ref(), Some(&holder(operator))).await;
    }
}

/// Frees the lease if it is ours. If that fails, it expires by itself.
pub async fn release(api: &dyn ClusterApi, operator: &Operator) {
    const DEADLINE: Duration = Duration::from_secs(3);
    let release = async {
        // A renewal that was cut off may still land between the reading and the swap.
        while let Ok(Some(seen)) = api.lease().await
            && seen.holder.as_ref().is_some_and(|holder| holder.identity == operator.identity)
            && api.swap_lease(Some(&seen), None).await == Ok(false)
        {}
    };
    let _ = tokio::time::timeout(DEADLINE, release).await;
}
