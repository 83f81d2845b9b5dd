//! Matrix products, for every weight type.

use inboard_models::DType;

use super::Case;
use super::rig::{PREFILL_ROWS, Rig, opening};
use crate::{Buffer, Family, Op, Result, STEP_ROWS};

/// Enough for activations rounded to 8 bits, once and twice.
const PRODUCT_TOLERANCE: f32 = 0.02;
const FEED_FORWARD_TOLERANCE: f32 = 0.04;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for family in [Family::Step, Family::Prefill] {
        for (index, dtype) in DType::ALL.into_iter().enumerate() {
            // Types with small blocks also serve widths that are no multiple of 256.
            let columns = if dtype.block_len() == 256 { 768 } else { 352 };
            cases.push(project(family, vec![(dtype, 83)], columns));
            cases.push(accumulate(family, dtype, 64, columns));
            let other = |step: usize| DType::ALL[(index + step) % DType::ALL.len()];
            cases.push(feed_forward(family, [dtype, other(index % 2 * 5), other(3)], 256, 256));
        }
        cases.push(project(
            family,
            vec![(DType::Q4K, 300), (DType::Q6K, 128), (DType::F32, 6), (DType::Q8_0, 2)],
            512,
        ));
        cases.push(accumulate(family, DType::Q4K, 160, 6144));
        cases.push(feed_forward(family, [DType::Q5_0, DType::Q5_0, DType::Q8_0], 96, 160));
    }
    // Few rows and many columns, so that a GPU splits gate and up over several blocks.
    cases.push(feed_forward(Family::Step, [DType::Q4K, DType::Q6K, DType::Q8_0], 4096, 32));
    cases
}

fn project(family: Family, matrices: Vec<(DType, usize)>, columns: usize) -> Case {
    Case::new(format!("{family:?} project {matrices:?} x {columns}"), PRODUCT_TOLERANCE, move |rig| {
        let input = rig.buffer(columns)?;
        let mut outputs = Vec::new();
        for &(dtype, rows) in &matrices {
            outputs.push((rig.matrix(dtype, rows, columns)?, rig.buffer(rows)?));
        }
        let results: Vec<Buffer> = outputs.iter().map(|&(_, buffer)| buffer).collect();
        let op = Op::Project { input, norm: Some(rig.norm(columns)?), outputs };
        exercise(rig, op, family, &[(input, columns, 40.0)], &results)
    })
}

fn accumulate(family: Family, dtype: DType, rows: usize, columns: usize) -> Case {
    Case::new(format!("{family:?} accumulate {dtype:?} {rows} x {columns}"), PRODUCT_TOLERANCE, move |rig| {
        let (input, residual) = (rig.buffer(columns)?, rig.buffer(rows)?);
        let op = Op::Accumulate { input, matrix: rig.matrix(dtype, rows, columns)?, residual };
        // Trained models have activations beyond the range of f16.
        exercise(rig, op, family, &[(input, columns, 1e5), (residual, rows, 5e4)], &[residual])
    })
}

fn feed_forward(family: Family, dtypes: [DType; 3], width: usize, inner: usize) -> Case {
    let name = format!("{family:?} feed-forward {dtypes:?} {width} x {inner}");
    Case::new(name, FEED_FORWARD_TOLERANCE, move |rig| {
        let residual = rig.buffer(width)?;
        let op = Op::FeedForward {
            residual,
            norm: rig.norm(width)?,
            gate: rig.matrix(dtypes[0], inner, width)?,
            up: rig.matrix(dtypes[1], inner, width)?,
            down: rig.matrix(dtypes[2], width, inner)?,
        };
        exercise(rig, op, family, &[(residual, width, 0.5)], &[residual])
    })
}

/// Runs `op` on a full batch and on smaller ones. Each input is a buffer, its width and its spread.
fn exercise(
    rig: &mut Rig<'_>,
    op: Op,
    family: Family,
    inputs: &[(Buffer, usize, f32)],
    outputs: &[Buffer],
) -> Result<Vec<f32>> {
    let (most, fewer): (usize, &[usize]) = match family {
        Family::Step => (STEP_ROWS, &[1, 2, 3, 7, 9]),
        Family::Prefill => (PREFILL_ROWS, &[3, 40, 70, 100]),
    };
    let program = rig.compile(&[op], family)?;
    let values: Vec<_> = inputs.iter().map(|&(_, width, spread)| rig.rows(most, width, spread)).collect();
    let run_last = |rig: &mut Rig<'_>, count: usize| -> Result<Vec<Vec<f32>>> {
        for (&(buffer, ..), rows) in inputs.iter().zip(&values) {
            rig.write(buffer, &rows[most - count..])?;
        }
        rig.run(program, &[opening(count)])?;
        outputs.iter().map(|&buffer| rig.read(buffer, 0..count)).collect()
    };
    let full = run_last(rig, most)?;
    let mut results = full.concat();
    for &count in fewer {
        for (part, whole) in run_last(rig, count)?.iter().zip(&full) {
            if family == Family::Step {
                rig.expect_same_bits(part, &whole[whole.len() - part.len()..], "for a row in another batch");
            }
            results.extend(part);
        }
    }
    Ok(results)
}
