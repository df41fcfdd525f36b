//! The names by which people know a plan's stages.

use super::{Plan, StageCost};

/// What to call a plan's stages: a model's by their nodes, and others by their names.
#[derive(Clone, Default)]
pub struct Titles(Vec<String>);

impl Titles {
    /// The stage's title.
    pub fn of(&self, stage: &StageCost) -> &str {
        self.node(stage).unwrap_or(stage.name)
    }

    /// The node of a model that the stage computes.
    pub fn node(&self, stage: &StageCost) -> Option<&str> {
        stage.node.map(|node| self.0[node].as_str())
    }
}

impl Plan {
    /// What to call its stages. Binding uses a plan up, so take these first.
    pub fn titles(&self) -> Titles {
        Titles(self.parts.nodes.clone())
    }
}
