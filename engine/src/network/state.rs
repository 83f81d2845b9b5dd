//! Moves a sequence's state on the devices, and between them and the host.

use inboard_backend::{Region, Result};

use super::{Cursor, Network};

#[derive(Clone, Copy)]
pub enum Part<'a> {
    /// Of every attention layer.
    Page(u32),
    /// All that a settled sequence has besides its pages. Without DeltaNet or MTP it is empty.
    State(&'a Cursor),
}

impl Network {
    /// Whether a sequence can resume only where its state was saved, and not at any token.
    pub fn is_stateful(&self) -> bool {
        self.head.drafter.is_some() || self.stages.iter().any(|stage| !stage.states.is_empty())
    }

    /// Each stage's regions, and their size in bytes.
    fn regions(&self, part: Part<'_>) -> Vec<(Vec<Region>, usize)> {
        let stages = self.stages.iter().enumerate().map(|(index, stage)| {
            let regions: Vec<Region> = match part {
                Part::Page(page) => stage.caches.iter().map(|&cache| Region::Page { cache, page }).collect(),
                Part::State(cursor) => {
                    let drafter = self.head.drafter.as_ref().filter(|_| index + 1 == self.stages.len());
                    let first = cursor.hidden_row(0);
                    let hidden =
                        drafter.map(|drafter| Region::Rows { buffer: drafter.store, first, count: 1 });
                    stage
                        .states
                        .iter()
                        .map(|&state| Region::Slot { state, slot: cursor.slot })
                        .chain(hidden)
                        .collect()
                }
            };
            let bytes = regions.iter().map(|&region| stage.backend.region_bytes(region)).sum();
            (regions, bytes)
        });
        stages.collect()
    }

    pub fn bytes(&self, part: Part<'_>) -> usize {
        self.regions(part).iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn save(&mut self, part: Part<'_>) -> Result<Vec<u8>> {
        let mut saved = vec![0; self.bytes(part)];
        let mut offset = 0;
        for ((regions, bytes), stage) in self.regions(part).into_iter().zip(&mut self.stages) {
            stage.backend.read(&regions, &mut saved[offset..][..bytes])?;
            offset += bytes;
        }
        Ok(saved)
    }

    pub fn restore(&mut self, part: Part<'_>, saved: &[u8]) -> Result<()> {
        let mut offset = 0;
        for ((regions, bytes), stage) in self.regions(part).into_iter().zip(&mut self.stages) {
            stage.backend.write(&regions, &saved[offset..][..bytes])?;
            offset += bytes;
        }
        Ok(())
    }

    /// Between two pages or two states, without leaving the devices.
    pub fn copy(&mut self, from: Part<'_>, to: Part<'_>) -> Result<()> {
        let regions = self.regions(from).into_iter().zip(self.regions(to));
        for (((from, _), (to, _)), stage) in regions.zip(&mut self.stages) {
            from.into_iter().zip(to).try_for_each(|(from, to)| stage.backend.copy(from, to))?;
        }
        Ok(())
    }

    /// Saved bytes mean the same only to a network with the same signature and weights.
    pub fn signature(&self) -> Result<String> {
        let mut signature = format!("{:?} {}", self.plan.kv, self.plan.drafts);
        for (stage, plan) in self.stages.iter().zip(&self.plan.stages) {
            signature += &format!(" {:?} {}", plan.layers, stage.backend.info()?.kernel_version);
        }
        Ok(signature)
    }
}
