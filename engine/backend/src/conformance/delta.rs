//! DeltaNet: prefill, steps, and replaying logged rows.

use inboard_models::{DeltaShape, HeadOrder};

use super::Case;
use super::rig::{PREFILL_ROWS, Rig, opening};
use crate::{Family, Op, Program, Region, Result, STEP_ROWS, Span};

const PROMPT: usize = PREFILL_ROWS + 2;
const TOKENS: usize = PROMPT + 2 * STEP_ROWS;

pub fn cases() -> Vec<Case> {
    [(2, 6, HeadOrder::Tiled), (2, 4, HeadOrder::Grouped)]
        .map(|(key_heads, value_heads, order)| {
            let shape = DeltaShape { key_heads, value_heads, order };
            Case::new(format!("DeltaNet {key_heads}/{value_heads} {order:?}"), 0.01, move |rig| {
                recur(rig, shape)
            })
        })
        .into()
}

fn recur(rig: &mut Rig<'_>, shape: DeltaShape) -> Result<Vec<f32>> {
    let (heads, width) = (shape.value_heads, shape.value_heads * DeltaShape::HEAD_SIZE);
    let widths = [shape.channels(), width, heads, heads];
    let [qkv, z, a, b] = [rig.buffer(widths[0])?, rig.buffer(width)?, rig.buffer(heads)?, rig.buffer(heads)?];
    let out = rig.buffer(width)?;
    let state = rig.backend.recurrent(&shape, 4)?;
    // From heads that forget at once to heads that hardly forget.
    let decay: Vec<f32> = (0..heads).map(|head| -16.0 * 0.1f32.powi(head as i32)).collect();
    let ops = [Op::DeltaNet {
        state,
        shape,
        qkv,
        z,
        a,
        b,
        conv: rig.vector(shape.channels() * DeltaShape::CONV_WIDTH, -0.7..0.7)?,
        decay: rig.backend.vector(&decay)?,
        dt_bias: rig.vector(heads, -1.0..1.0)?,
        norm: rig.norm(DeltaShape::HEAD_SIZE)?,
        out,
    }];
    let (prefill, step) = (rig.compile(&ops, Family::Prefill)?, rig.compile(&ops, Family::Step)?);
    let settle = rig.compile(&[Op::Settle { state }], Family::Step)?;

    // A row's inputs depend only on its position.
    let inputs = widths.map(|width| rig.rows(TOKENS, width, 2.0));
    let run = |rig: &mut Rig<'_>, program: Program, spans: &[Span<'_>]| {
        for (buffer, rows) in [qkv, z, a, b].into_iter().zip(&inputs) {
            let rows = spans.iter().flat_map(|span| &rows[span.position as usize..][..span.rows as usize]);
            rig.write(buffer, &rows.cloned().collect::<Vec<_>>())?;
        }
        rig.run(program, spans)?;
        rig.read(out, 0..spans.iter().map(|span| span.rows as usize).sum())
    };
    let span = |slot, position: usize, rows: usize, replay, commit| Span {
        slot,
        position: position as u32,
        rows: rows as u32,
        replay,
        commit,
        ..opening(position + rows)
    };

    // The first run leaves a state that the second must not start from.
    run(rig, prefill, &[span(1, 0, 3, 0, true)])?;
    let mut results = run(rig, prefill, &[span(1, 0, PREFILL_ROWS, 0, true)])?;
    results.extend(run(rig, prefill, &[span(1, PREFILL_ROWS, 2, 0, true)])?);
    let saved = rig.save(Region::Slot { state, slot: 1 })?;
    rig.backend.write(&[Region::Slot { state, slot: 0 }], &saved)?;
    rig.backend.copy(Region::Slot { state, slot: 1 }, Region::Slot { state, slot: 3 })?;
    let mut plain = Vec::new();
    for position in PROMPT..TOKENS {
        plain.extend(run(rig, step, &[span(1, position, 1, 0, true)])?);
    }
    results.extend(&plain);
    let expect = |rig: &mut Rig<'_>, actual: &[f32], offset: usize, when| {
        rig.expect_same_bits(actual, &plain[offset * width..][..actual.len()], when);
    };

    // Slot 3 verifies: each step keeps only some of the rows before it.
    for (offset, rows, replay, commit) in
        [(0, 16, 0, false), (2, 5, 2, false), (7, 16, 5, false), (23, 2, 16, true)]
    {
        let verified = run(rig, step, &[span(3, PROMPT + offset, rows, replay, commit)])?;
        expect(rig, &verified, offset, "when rows are logged and replayed");
    }
    // Slot 0 shares a batch with slot 3, and with a new sequence in the used slot 1.
    let spans = [span(0, PROMPT, 6, 0, false), span(3, PROMPT + 25, 3, 0, true), span(1, 0, 4, 0, false)];
    let batched = run(rig, step, &spans)?;
    expect(rig, &batched[..6 * width], 0, "in a batch");
    expect(rig, &batched[6 * width..9 * width], 25, "in a batch");
    rig.run(settle, &[span(0, PROMPT + 1, 0, 1, true), span(1, 3, 0, 3, true)])?;
    let settled = run(rig, step, &[span(0, PROMPT + 1, 2, 0, true), span(1, 3, 2, 0, true)])?;
    expect(rig, &settled[..2 * width], 1, "after settling");
    Ok([results, batched, settled].concat())
}
