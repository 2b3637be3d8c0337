//! The Lease and the copy of the record, through one API server.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use nodeyard_model::{ClusterState, Code, Finding, Milestone, Name, Record};
use nodeyard_seams::{ClusterApi, Holder, Lease};

use super::{Made, Seams, State};

const READ_LATENCY: Duration = Duration::from_millis(3);

pub struct Api {
    pub seams: Seams,
    pub record: Arc<Record>,
    pub server: Name,
}

impl Seams {
    pub(super) fn assert_holds_lease(&self, made: &Made, what: &str) {
        let holder = made.holder().map(|holder| &holder.identity);
        assert_eq!(holder, Some(&self.operator.identity), "\"{what}\" is done without the lease");
    }

    /// The machines of a cluster that has served are changed only under its lease.
    pub(super) fn assert_may_change(&self, made: &Made) {
        if made.objects.served {
            self.assert_holds_lease(made, "change a machine");
        }
    }
}

impl Api {
    fn serving<'a>(&self, state: &'a mut State) -> Result<&'a mut Made, Finding> {
        let made = state.clusters.get_mut(&self.record.id).filter(|made| made.api_is_ready(&self.server));
        made.ok_or_else(|| Finding::error(Code::ApiUnreachable, "the API is away", "Wait."))
    }

    async fn read<T>(&self, look: impl FnOnce(&Made) -> T) -> Result<T, Finding> {
        self.seams.world.pass(READ_LATENCY).await;
        Ok(look(self.serving(&mut self.seams.world.state())?))
    }
}

#[async_trait]
impl ClusterApi for Api {
    async fn state(&self) -> Result<ClusterState, Finding> {
        self.read(|made| {
            let mut nodes = made.objects.nodes.clone();
            nodes.iter_mut().for_each(|(name, node)| node.ready = made.kubelet_reports(name));
            let silent = made.members.iter().filter(|name| !made.api_is_ready(name));
            let mut troubles: Vec<_> =
                silent.map(|name| format!("the API server on {name} is not ready")).collect();
            troubles.extend((!made.objects.addons).then(|| "no DNS pod is ready".into()));
            ClusterState { nodes, set_up: made.objects.set_up.clone(), troubles }
        })
        .await
    }

    async fn load_record(&self) -> Result<Option<String>, Finding> {
        self.read(|made| made.objects.record.clone()).await
    }

    async fn save_record(&self, json: &str) -> Result<(), Finding> {
        let save = |state: &mut State| {
            let made = self.serving(state)?;
            self.seams.assert_holds_lease(made, "save the record");
            let parse = |json| serde_json::from_str::<Record>(json).unwrap();
            let new = parse(json);
            if let Some(old) = made.objects.record.as_deref().filter(|old| *old != json).map(parse) {
                assert!(
                    new.revision > old.revision,
                    "the cluster's record is replaced by one that is no newer"
                );
                assert!(new.milestone >= old.milestone, "the cluster's milestone goes back");
            }
            (made.objects.record, made.objects.served) =
                (Some(json.into()), new.milestone == Milestone::Served);
            Ok(())
        };
        self.seams.world.effect("save the record", save).await?
    }

    async fn lease(&self) -> Result<Option<Lease>, Finding> {
        self.read(|made| made.objects.lease.clone()).await
    }

    async fn swap_lease(&self, seen: Option<&Lease>, holder: Option<&Holder>) -> Result<bool, Finding> {
        let name = match (seen.and_then(|seen| seen.holder.as_ref()), holder) {
            (_, None) => "release the lease",
            (Some(old), Some(new)) if old.identity == new.identity => "renew the lease",
            _ => "take the lease",
        };
        let swap = |state: &mut State| {
            let made = self.serving(state)?;
            let unchanged = made.objects.lease.as_ref() == seen;
            if unchanged {
                made.set_holder(holder.cloned());
            }
            Ok(unchanged)
        };
        self.seams.world.effect(name, swap).await?
    }
}
