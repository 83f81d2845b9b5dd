//! Ops that look up, move, normalise and sample rows.

use inboard_models::DType;

use super::Case;
use super::rig::{PREFILL_ROWS, Rig, opening};
use crate::{Adjustment, Batch, Candidates, Family, Op, Result, Row, STEP_ROWS, Sampler, Span, Token};

pub fn cases() -> Vec<Case> {
    let mut cases: Vec<Case> = DType::ALL.into_iter().map(embed).collect();
    cases.extend([Family::Step, Family::Prefill].map(move_rows));
    cases.push(sample(Candidates { len: 3001, head: 2500, skipped: 700 }, 3072, 2));
    cases.push(sample(Candidates::first(248_077), 248_320, 1));
    cases.push(Case::new("sample into embed".to_owned(), 1e-3, chain));
    cases.push(Case::new("accept drafts".to_owned(), 0.0, accept));
    cases
}

fn embed(dtype: DType) -> Case {
    Case::new(format!("embed {dtype:?}"), 1e-3, move |rig| {
        let tensor = rig.tensor(dtype, 83, 512);
        let out = rig.buffer(tensor.columns)?;
        let rows = [82, 0, 17, 82, 41].map(|token| Row { token: Token::Known(token), ..Row::default() });
        let mut results = Vec::new();
        for (table, family) in
            [(rig.backend.table(&tensor)?, Family::Prefill), (rig.backend.matrix(&tensor)?, Family::Step)]
        {
            rig.write(out, &vec![vec![0.0; tensor.columns]; rows.len()])?;
            let program = rig.compile(&[Op::Embed { table, out }], family)?;
            rig.backend.run(program, &Batch { rows: &rows, spans: &[opening(rows.len())] })?;
            results.extend(rig.read(out, 0..rows.len())?);
        }
        Ok(results)
    })
}

fn move_rows(family: Family) -> Case {
    Case::new(format!("{family:?} scatter, gather and normalise"), 1e-5, move |rig| {
        const WIDTH: usize = 352;
        let count = if family == Family::Step { STEP_ROWS - 3 } else { PREFILL_ROWS };
        let (input, gathered, out) = (rig.buffer(WIDTH)?, rig.buffer(WIDTH)?, rig.buffer(2 * WIDTH)?);
        let store = rig.backend.buffer(2 * count, WIDTH)?;
        let values = rig.rows(count, WIDTH, 3.0);
        rig.write(input, &values)?;
        let ops = [
            Op::Scatter { input, to: store },
            Op::Gather { from: store, out: gathered },
            Op::Normalize { input, norm: rig.norm(WIDTH)?, out, column: 0 },
            Op::Normalize { input: gathered, norm: rig.norm(WIDTH)?, out, column: WIDTH },
        ];
        let program = rig.compile(&ops, family)?;
        let place = |row: usize| (2 * (row % count) + 1) as u32;
        let rows: Vec<Row> = (0..count)
            .map(|row| Row { target: place(row), source: place(row + 2), ..Row::default() })
            .collect();
        rig.backend.run(program, &Batch { rows: &rows, spans: &[opening(count)] })?;
        Ok([rig.read(out, 0..count)?, rig.read(store, 0..2 * count)?].concat())
    })
}

fn sample(candidates: Candidates, width: usize, span_rows: usize) -> Case {
    Case::new(format!("sample among {}", candidates.len), 0.0, move |rig| {
        // Each span's rows repeat its likeliest tokens, so that the penalties decide.
        let likely = [5, candidates.head - 1, candidates.len - 1];
        let adjustments = likely.map(|column| Adjustment {
            token: candidates.token(column),
            count: column % 3,
            bias: column as f32 % 2.0 - 0.5,
        });
        let warm = Sampler { temperature: 1.0, seed: u64::MAX - 3, ..Sampler::default() };
        let samplers = [
            Sampler::default(),
            warm,
            Sampler { top_k: 20, top_p: 0.95, ..warm },
            Sampler { temperature: 0.7, top_p: 0.8, ..warm },
            Sampler { temperature: 2.0, min_p: 0.3, ..warm },
            Sampler { temperature: 3.0, top_k: 1500, ..warm },
            Sampler {
                presence_penalty: 1.5,
                frequency_penalty: 0.4,
                adjustments: &adjustments,
                ..Sampler::default()
            },
            Sampler { top_k: 3, repetition_penalty: 1.3, ..warm },
        ];
        let count = samplers.len() * span_rows;
        let mut values = rig.rows(count, width, 2.0);
        for row in &mut values {
            // Cubes give a few strong tokens and a long tail, as a model does.
            row.iter_mut().for_each(|logit| *logit = logit.powi(3));
            likely.iter().for_each(|&column| row[column as usize] = 9.0 + rig.random.f32());
            row[candidates.len as usize..].fill(50.0);
        }
        let logits = rig.backend.buffer(STEP_ROWS, width)?;
        rig.write(logits, &values)?;
        let program = rig.compile(&[Op::Sample { logits, candidates }], Family::Step)?;
        let spans: Vec<Span<'_>> = (0..)
            .zip(samplers)
            .map(|(slot, sampler)| Span {
                slot,
                position: 7 * slot,
                sampler,
                commit: slot == 7,
                ..opening(span_rows)
            })
            .collect();
        let row = |row: usize| Row {
            token: Token::Known(candidates.token(likely[row % likely.len()])),
            register: (count - row) as u32,
            ..Row::default()
        };
        rig.backend.run(program, &Batch { rows: &(0..count).map(row).collect::<Vec<_>>(), spans: &spans })?;
        let after = rig.read(logits, 0..count)?;
        rig.expect_same_bits(&after, &values.concat(), "in the logits after sampling");
        Ok(rig.backend.registers()?[1..=count].iter().map(|&token| token as f32).collect())
    })
}

/// Several runs are queued, each reading the token that the one before drew, as drafting does.
fn chain(rig: &mut Rig<'_>) -> Result<Vec<f32>> {
    const TOKENS: usize = 96;
    let (table, logits) = (rig.matrix(DType::F32, TOKENS, TOKENS)?, rig.buffer(TOKENS)?);
    let ops = [
        Op::Embed { table, out: logits },
        Op::Sample { logits, candidates: Candidates::first(TOKENS as u32) },
    ];
    let program = rig.compile(&ops, Family::Step)?;
    for step in 0..STEP_ROWS as u32 {
        let token = step.checked_sub(1).map_or(Token::Known(3), Token::Register);
        let sampler = Sampler { temperature: 0.05, seed: 9, ..Sampler::default() };
        let rows = [Row { token, register: step, ..Row::default() }];
        rig.backend
            .run(program, &Batch { rows: &rows, spans: &[Span { position: step, sampler, ..opening(1) }] })?;
    }
    Ok(rig.backend.registers()?[..STEP_ROWS].iter().map(|&token| token as f32).collect())
}

/// Each row draws the token after its own, so a span stands as far as its tokens count up.
fn accept(rig: &mut Rig<'_>) -> Result<Vec<f32>> {
    const TOKENS: u32 = 32;
    const VERDICTS: usize = 40;
    let logits = rig.buffer(TOKENS as usize)?;
    let ops = [
        Op::Sample { logits, candidates: Candidates::first(TOKENS) },
        Op::Accept { verdicts: VERDICTS as u32 },
    ];
    let program = rig.compile(&ops, Family::Step)?;
    let counting: Vec<u32> = (0..STEP_ROWS as u32).collect();
    let mut verdicts = Vec::new();
    for batch in [&[&[4, 5, 9, 10][..], &[11], &[12, 13, 14], &[15, 1, 2]][..], &[&counting]] {
        let tokens = batch.concat();
        let favouring = |&token: &u32| (0..TOKENS).map(|column| f32::from(column == token + 1)).collect();
        rig.write(logits, &tokens.iter().map(favouring).collect::<Vec<_>>())?;
        let row = |(register, token)| Row { token: Token::Known(token), register, ..Row::default() };
        let rows: Vec<Row> = (0..).zip(tokens).map(row).collect();
        let spans: Vec<_> =
            batch.iter().map(|tokens| Span { commit: false, ..opening(tokens.len()) }).collect();
        rig.backend.run(program, &Batch { rows: &rows, spans: &spans })?;
        verdicts.extend(rig.backend.registers()?[VERDICTS..][..spans.len()].iter().map(|&rows| rows as f32));
    }
    rig.expect_same_bits(&verdicts, &[2.0, 1.0, 3.0, 1.0, 16.0], "than the drafts call for");
    Ok(verdicts)
}
