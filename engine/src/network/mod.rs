//! A model on its devices: prefill, drafting and steps for sequences that the caller keeps.

mod forward;
mod hidden_store;
mod state;

use inboard_backend::{
    Backend, Batch, Candidates, PAGE_TOKENS, Program, REGISTERS, Region, Result, Row, STEP_ROWS, Sampler,
    Span, Token,
};
use inboard_models::Weights;

use self::forward::{Head, Stage, load_stage};
pub use self::forward::{Widths, draft_vocabulary};
pub use self::state::Part;
use crate::plan::Plan;

pub struct Network {
    pub plan: Plan,
    pub vocabulary: usize,
    stages: Vec<Stage>,
    head: Head,
    /// Carries the residual from one device to the next.
    handover: Vec<u8>,
}

/// A sequence's place on the devices.
#[derive(Debug, Clone, Default)]
pub struct Cursor {
    pub slot: u32,
    pub pages: Vec<u32>,
    /// How many tokens have been read.
    pub position: usize,
    /// Accepted rows that the recurrent state has only logged so far.
    replay: u32,
    /// Where in the slot's ring the last token's hidden row is.
    turn: usize,
}

impl Cursor {
    pub fn new(slot: u32, pages: Vec<u32>, position: usize) -> Self {
        Self { slot, pages, position, ..Self::default() }
    }

    /// For a slot that only holds a state.
    pub fn of_slot(slot: u32) -> Self {
        Self { slot, ..Self::default() }
    }

    /// Keeps the first `rows` rows of the step just run, which was told whether to `commit`.
    pub fn advance(&mut self, rows: usize, commit: bool) {
        self.position += rows;
        self.turn += rows;
        self.replay = if commit { 0 } else { rows as u32 };
    }

    fn span(&self, position: usize, rows: usize) -> Span<'_> {
        Span {
            rows: rows as u32,
            position: position as u32,
            pages: &self.pages[..(position + rows).div_ceil(PAGE_TOKENS)],
            slot: self.slot,
            replay: self.replay,
            commit: true,
            sampler: Sampler::default(),
        }
    }

    fn hidden_row(&self, ahead: usize) -> u32 {
        hidden_store::ring(self.slot, self.turn + ahead)
    }
}

/// One sequence's rows in a step.
pub struct Lane<'a> {
    pub cursor: &'a Cursor,
    pub tokens: &'a [u32],
    /// Rows for the MTP head to fill, after a single token.
    pub head_drafts: usize,
    /// Only if every row is sure to be kept.
    pub commit: bool,
    pub sampler: Sampler<'a>,
}

impl Lane<'_> {
    fn rows(&self) -> usize {
        self.tokens.len() + self.head_drafts
    }
}

/// A row of a step: the token that went in, and the one drawn to follow it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Drawn {
    pub input: u32,
    pub next: u32,
}

/// What a step gives back. It is all that leaves the device.
pub struct Round {
    pub rows: Vec<Drawn>,
    /// For each lane, how many of its rows the device accepted.
    pub verdicts: Vec<usize>,
}

/// The register with the first lane's verdict.
const VERDICTS: usize = 2 * STEP_ROWS;

/// Row `r` of a step draws into register `r`, and if it is a draft its token is in this one.
fn draft_register(row: usize) -> u32 {
    (STEP_ROWS + row) as u32
}

fn resolve(token: Token, registers: &[u32; REGISTERS]) -> u32 {
    match token {
        Token::Known(token) => token,
        Token::Register(register) => registers[register as usize],
    }
}

impl Network {
    pub fn load(weights: &Weights, plan: Plan, backends: Vec<Box<dyn Backend>>) -> Result<Self> {
        let (mut stages, mut head) = (Vec::new(), None);
        for (index, backend) in backends.into_iter().enumerate() {
            let (stage, own_head) = load_stage(weights, &plan, index, backend)?;
            stages.push(stage);
            head = own_head;
        }
        let head = head.expect("the last stage has the head");
        Ok(Self { plan, vocabulary: weights.config.vocabulary, stages, head, handover: Vec::new() })
    }

    pub fn backends(&mut self) -> impl Iterator<Item = &mut Box<dyn Backend>> {
        self.stages.iter_mut().map(|stage| &mut stage.backend)
    }

    fn last(&mut self) -> &mut dyn Backend {
        let last = self.stages.len() - 1;
        &mut *self.stages[last].backend
    }

    /// The tokens that narrow drafting can propose, if the model has it.
    pub fn narrow_drafts(&self) -> Option<Candidates> {
        self.head.drafter.as_ref()?.narrow.map(|(_, candidates)| candidates)
    }

    /// Reads up to `plan.prefill_rows` tokens, and returns when the devices have.
    pub fn prefill(&mut self, cursor: &mut Cursor, tokens: &[u32]) -> Result<()> {
        self.settle(cursor)?;
        let mut source = cursor.hidden_row(0);
        let mut rows = Vec::with_capacity(tokens.len());
        for (row, &token) in tokens.iter().enumerate() {
            let target =
                if row + 1 == tokens.len() { cursor.hidden_row(1) } else { hidden_store::scratch(row) };
            rows.push(Row { token: Token::Known(token), source, target, register: 0 });
            source = target;
        }
        let spans = [cursor.span(cursor.position, tokens.len())];
        self.run(|stage| stage.prefill, &Batch { rows: &rows, spans: &spans })?;
        cursor.position += tokens.len();
        cursor.turn += 1;
        self.last().registers().map(drop)
    }

    /// Drafts, verifies and accepts with one wait for the device. Each cursor must then [`Cursor::advance`].
    pub fn step(&mut self, lanes: &[Lane<'_>], narrow_drafts: bool) -> Result<Round> {
        let mut rows = Vec::with_capacity(STEP_ROWS);
        let mut spans = Vec::with_capacity(lanes.len());
        for lane in lanes {
            for offset in 0..lane.rows() {
                let drafted = Token::Register(draft_register(rows.len()));
                rows.push(Row {
                    token: lane.tokens.get(offset).map_or(drafted, |&token| Token::Known(token)),
                    source: lane.cursor.hidden_row(offset),
                    target: lane.cursor.hidden_row(offset + 1),
                    register: rows.len() as u32,
                });
            }
            let span = lane.cursor.span(lane.cursor.position, lane.rows());
            spans.push(Span { commit: lane.commit, sampler: lane.sampler, ..span });
        }

        let depth = lanes.iter().map(|lane| lane.head_drafts).max().unwrap_or(0);
        for depth in 0..depth {
            self.draft(lanes, &rows, depth, narrow_drafts)?;
        }
        if depth > 0 && self.stages.len() > 1 {
            // Drafts are made on the last device and embedded on the first.
            let registers = self.last().registers()?;
            rows.iter_mut().for_each(|row| row.token = Token::Known(resolve(row.token, &registers)));
        }
        self.run(|stage| stage.step, &Batch { rows: &rows, spans: &spans })?;
        let registers = self.last().registers()?;
        let drawn = |row: &Row| Drawn {
            input: resolve(row.token, &registers),
            next: registers[row.register as usize],
        };
        let verdicts = registers[VERDICTS..][..lanes.len()].iter().map(|&rows| rows as usize).collect();
        Ok(Round { rows: rows.iter().map(drawn).collect(), verdicts })
    }

    /// Runs the MTP head on the row at `depth` of each lane, to fill the row after it.
    fn draft(&mut self, lanes: &[Lane<'_>], step_rows: &[Row], depth: usize, narrow: bool) -> Result<()> {
        let (mut rows, mut spans, mut first_row) = (Vec::new(), Vec::new(), 0);
        for lane @ Lane { cursor, sampler, .. } in lanes {
            if depth < lane.head_drafts {
                let target = hidden_store::draft(cursor.slot);
                rows.push(Row {
                    token: step_rows[first_row + depth].token,
                    source: if depth == 0 { cursor.hidden_row(0) } else { target },
                    target,
                    register: draft_register(first_row + depth + 1),
                });
                spans.push(Span { sampler: *sampler, replay: 0, ..cursor.span(cursor.position + depth, 1) });
            }
            first_row += lane.rows();
        }
        let drafter = self.head.drafter.as_ref().expect("only a model with the head is asked to draft");
        let program = drafter.narrow.filter(|_| narrow).map_or(drafter.full, |(program, _)| program);
        self.last().run(program, &Batch { rows: &rows, spans: &spans })
    }

    fn run(&mut self, program: fn(&Stage) -> Program, batch: &Batch<'_>) -> Result<()> {
        let count = self.stages.len();
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let residual = Region::Rows { buffer: stage.residual, first: 0, count: batch.rows.len() as u32 };
            if index > 0 {
                stage.backend.write(&[residual], &self.handover)?;
            }
            stage.backend.run(program(stage), batch)?;
            if index + 1 < count {
                self.handover.resize(stage.backend.region_bytes(residual), 0);
                stage.backend.read(&[residual], &mut self.handover)?;
            }
        }
        Ok(())
    }

    /// Of a row of the last step.
    pub fn logits(&mut self, row: usize) -> Result<Vec<f32>> {
        let region = Region::Rows { buffer: self.head.logits, first: row as u32, count: 1 };
        let mut logits = vec![0.0f32; self.last().region_bytes(region) / size_of::<f32>()];
        self.last().read(&[region], bytemuck::cast_slice_mut(&mut logits))?;
        Ok(logits)
    }

    /// The head's logits at each link of a chain that is fed `tokens` in place of its own drafts.
    pub fn draft_logits(&mut self, cursor: &Cursor, tokens: &[u32]) -> Result<Vec<Vec<f32>>> {
        let rows: Vec<Row> =
            tokens.iter().map(|&token| Row { token: Token::Known(token), ..Row::default() }).collect();
        let lanes = [Lane {
            cursor,
            tokens: &[],
            head_drafts: tokens.len(),
            commit: false,
            sampler: Sampler::default(),
        }];
        (0..tokens.len())
            .map(|depth| self.draft(&lanes, &rows, depth, false).and_then(|()| self.logits(0)))
            .collect()
    }

    /// Commits the rows that the cursor has accepted but the recurrent state has only logged.
    pub fn settle(&mut self, cursor: &mut Cursor) -> Result<()> {
        if cursor.replay > 0 {
            let spans = [cursor.span(cursor.position, 0)];
            for stage in &mut self.stages {
                if let Some(settle) = stage.settle {
                    stage.backend.run(settle, &Batch { rows: &[], spans: &spans })?;
                }
            }
            cursor.replay = 0;
        }
        Ok(())
    }
}
