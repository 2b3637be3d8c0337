//! The rules that span several values. Each passes over values that are invalid.

mod network;
mod node_names;
mod passthrough;
mod pools;
mod software;

pub use passthrough::owned_settings;

use crate::field::Field;
use crate::problem::Problem;

pub fn run(file: &mut Field, problems: &mut Vec<Problem>) {
    if let Some(kubernetes) = file.member_mut("kubernetes") {
        passthrough::normalise_and_check(kubernetes, problems);
    }
    software::check(file, problems);
    network::check(file, problems);
    pools::check_taints(&file["pools"], problems);
    let distinct_pools = pools::check_names(&file["pools"], problems);
    let oversized = pools::check_node_count(&file["pools"], problems);
    pools::check_control_planes(&file["pools"], oversized, problems);
    if oversized.is_none() {
        network::check_room_for_nodes(file, problems);
        node_names::check(&file["name"], &distinct_pools, problems);
    }
}
