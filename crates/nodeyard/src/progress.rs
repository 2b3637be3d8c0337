//! The progress of a plan: one live line per node on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use nodeyard_engine::Event;
use nodeyard_model::{Name, Plan, Step, StepId};

use crate::output::tell;

pub struct Progress {
    steps: Vec<Step>,
    began: Instant,
    /// One for each node with steps, and under `None` one for the cluster as a whole.
    lines: BTreeMap<Option<Name>, Line>,
}

struct Line {
    label: String,
    /// The live line, if there is a terminal.
    bar: Option<ProgressBar>,
    /// What each of its steps under way is doing.
    doing: BTreeMap<StepId, String>,
    steps_left: usize,
}

impl Progress {
    /// Shows the progress of `plan`, with times counted from `began`.
    pub fn new(plan: &Plan, began: Instant) -> Self {
        let mut counts: BTreeMap<_, usize> = BTreeMap::new();
        plan.steps.iter().for_each(|step| *counts.entry(step.node.clone()).or_default() += 1);
        let live =
            std::io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let screen = live.then(MultiProgress::new);
        let style = ProgressStyle::with_template("{spinner} {prefix}  {pos}/{len}  {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner()).tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ");

        let label = |owner: &Option<Name>| owner.as_ref().unwrap_or(plan.record.name()).to_string();
        let width = counts.keys().map(|owner| label(owner).len()).max().unwrap_or(0);
        let owners = [None].into_iter().chain(plan.record.nodes.iter().map(|node| Some(node.name.clone())));
        let lines = owners.filter_map(|owner| {
            let (steps_left, label) = (*counts.get(&owner)?, format!("{:width$}", label(&owner)));
            let bar = screen.as_ref().map(|screen| {
                let bar = ProgressBar::new(steps_left as u64).with_style(style.clone());
                let bar = screen.add(bar.with_prefix(label.clone()).with_message("waiting"));
                bar.enable_steady_tick(Duration::from_millis(120));
                bar
            });
            Some((owner, Line { label, bar, doing: BTreeMap::new(), steps_left }))
        });
        Self { steps: plan.steps.clone(), began, lines: lines.collect() }
    }

    pub fn notify(&mut self, id: StepId, event: Event<'_>) {
        let Some(step) = self.steps.get(id) else { return };
        let Some(line) = self.lines.get_mut(&step.node) else { return };
        let phrase = match event {
            Event::Started => step.action.to_string(),
            Event::Doing(detail) => format!("{}: {detail}", step.action),
            Event::Succeeded => format!("{}: done", step.action),
            Event::Failed => format!("{}: failed", step.action),
        };
        let repeated = line.doing.insert(id, phrase.clone()).is_some_and(|last| last == phrase);
        if event == Event::Succeeded {
            line.doing.remove(&id);
            line.steps_left -= 1;
        }
        let seconds = self.began.elapsed().as_secs_f32();
        match &line.bar {
            None if repeated => {}
            None => tell(format_args!("{seconds:6.1} s  {}  {phrase}\n", line.label)),
            Some(bar) if line.steps_left == 0 => bar.finish_with_message(format!("done at {seconds:.1} s")),
            Some(bar) => {
                bar.inc((event == Event::Succeeded).into());
                bar.set_message(line.doing.values().next_back().map_or("waiting".into(), String::clone));
            }
        }
    }

    /// Stops drawing. Unfinished lines stay on the screen, where they show how far each node came.
    pub fn end(self) {
        self.lines.into_values().filter_map(|line| line.bar).for_each(|bar| bar.abandon());
        tell("\n");
    }
}
