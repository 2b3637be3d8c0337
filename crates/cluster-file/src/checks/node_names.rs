//! Whether every node gets a valid name of its own.

use std::collections::HashMap;

use nodeyard_model::{Name, Pool, ProviderKind, Role};
use serde_json::json;

use crate::field::Field;
use crate::problem::{Complaint, Problem};

/// The pools' counts must be within the limits, as every name is written out.
pub fn check(cluster: &Field, pools: &[&Field], problems: &mut Vec<Problem>) {
    let Some(cluster) = cluster.get::<Name>() else { return };
    let mut owners = HashMap::new();
    for field in pools {
        if let Some(pool) = naming_part(field)
            && let Err(complaint) = claim_names(&pool, &cluster, &mut owners)
        {
            problems.push(complaint.at(field["namePattern"].span_or(&field["name"])));
        }
    }
}

/// A pool with only what names depend on, so that a mistake in another key hides nothing here.
fn naming_part(pool: &Field) -> Option<Pool> {
    let part = json!({
        "name": pool["name"].to_json(),
        "count": pool["count"].get::<u32>().unwrap_or(1),
        "namePattern": pool["namePattern"].to_json(),
        "role": Role::Worker,
        "provider": ProviderKind::Local,
    });
    serde_json::from_value(part).ok()
}

/// `owners` maps each node's name to that of its pool.
fn claim_names(pool: &Pool, cluster: &Name, owners: &mut HashMap<Name, Name>) -> Result<(), Complaint> {
    for number in 1..=pool.count {
        let node = pool.node_name(cluster, number).map_err(|error| {
            let cause =
                format!("node {number} of the pool `{}` would get an invalid name: {error}", pool.name);
            Complaint::new(cause, "Change the pool's `namePattern`, or shorten the names that go into it.")
        })?;
        match owners.insert(node.clone(), pool.name.clone()) {
            None => {}
            Some(owner) if owner == pool.name => {
                let cause = format!("the pool `{owner}` would have several nodes named `{node}`");
                return Err(Complaint::new(cause, "Put `{n}` in its `namePattern`."));
            }
            Some(owner) => {
                let cause =
                    format!("the pools `{owner}` and `{}` would both have a node named `{node}`", pool.name);
                return Err(Complaint::new(
                    cause,
                    "Give them name patterns that differ, for example by `{pool}`.",
                ));
            }
        }
    }
    Ok(())
}
