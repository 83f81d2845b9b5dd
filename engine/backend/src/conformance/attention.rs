//! Storing keys and values, and attending over them.

use inboard_models::{AttentionShape, RopePairs};

use super::Case;
use super::rig::{PREFILL_ROWS, Rig};
use crate::{Family, KvFormat, Op, PAGE_TOKENS, Program, Region, Result, Span};

/// Out of order, and long enough for the keys to be split.
const LONG_PAGES: [u32; 10] = [3, 9, 0, 7, 1, 12, 4, 8, 2, 6];
const SHORT_PAGES: [u32; 1] = [5];
const SPARE_PAGES: [u32; 2] = [10, 11];
/// The step from here crosses into the last page.
const DEPTH: usize = 9 * PAGE_TOKENS - 4;

#[derive(Clone, Copy)]
struct Layer {
    shape: AttentionShape,
    rotated_pairs: usize,
    pairs: RopePairs,
    normed: bool,
    first_key: u32,
}

pub fn cases() -> Vec<Case> {
    let layer = |query_heads, kv_heads, head_size, pairs, normed| Layer {
        shape: AttentionShape { query_heads, kv_heads, head_size, gated: head_size == 256 },
        rotated_pairs: if head_size == 256 { 32 } else { head_size / 2 },
        pairs,
        normed,
        first_key: 0,
    };
    let layers = [
        layer(6, 1, 256, RopePairs::Halves, true),
        Layer { first_key: 1, ..layer(2, 2, 256, RopePairs::Halves, true) },
        layer(4, 2, 128, RopePairs::Halves, true),
        layer(9, 3, 64, RopePairs::Adjacent, false),
    ];
    let mut cases = Vec::new();
    for layer in layers {
        for (format, tolerance) in [(KvFormat::F16, 0.01), (KvFormat::Q8, 0.04)] {
            let AttentionShape { query_heads, kv_heads, head_size, .. } = layer.shape;
            let name = format!("attention {query_heads}/{kv_heads} x {head_size} over {format:?}");
            cases.push(Case::new(name, tolerance, move |rig| attend(rig, layer, format)));
        }
    }
    cases
}

fn attend(rig: &mut Rig<'_>, layer: Layer, format: KvFormat) -> Result<Vec<f32>> {
    let Layer { shape, rotated_pairs, pairs, normed, first_key } = layer;
    let (out_width, kv_width) = (shape.query_heads * shape.head_size, shape.kv_heads * shape.head_size);
    let widths = [out_width * if shape.gated { 2 } else { 1 }, kv_width, kv_width];
    let [query, key, value] = [rig.buffer(widths[0])?, rig.buffer(widths[1])?, rig.buffer(widths[2])?];
    let out = rig.buffer(out_width)?;
    let cache = rig.backend.kv_cache(&shape, format, 13)?;
    let radians: Vec<f32> =
        (0..rotated_pairs).map(|pair| 1e4f32.powf(-(pair as f32) / rotated_pairs as f32)).collect();
    let frequencies = rig.backend.vector(&radians)?;
    let mut norm = || normed.then(|| rig.norm(shape.head_size)).transpose();
    let ops = [
        Op::StoreKv { cache, key, value, norm: norm()?, frequencies, pairs },
        Op::Attend { cache, shape, query, norm: norm()?, frequencies, pairs, first_key, out },
    ];
    let store = rig.compile(&ops[..1], Family::Prefill)?;
    let (prefill, step) = (rig.compile(&ops, Family::Prefill)?, rig.compile(&ops, Family::Step)?);

    // A row's inputs depend only on its position.
    let inputs = widths.map(|width| rig.rows(DEPTH + 11, width, 2.0));
    let run = |rig: &mut Rig<'_>, program: Program, spans: &[(&[u32], usize, usize)]| {
        for (buffer, rows) in [query, key, value].into_iter().zip(&inputs) {
            let rows: Vec<_> =
                spans.iter().flat_map(|&(_, start, count)| &rows[start..][..count]).cloned().collect();
            rig.write(buffer, &rows)?;
        }
        let span = |(slot, &(pages, start, count))| {
            let (pages, start, count): (&[u32], usize, usize) = (pages, start, count);
            let pages = &pages[..(start + count).div_ceil(PAGE_TOKENS)];
            Span { rows: count as u32, position: start as u32, pages, slot, commit: true, ..Span::default() }
        };
        rig.run(program, &(0..).zip(spans).map(span).collect::<Vec<_>>())?;
        rig.read(out, 0..spans.iter().map(|span| span.2).sum())
    };

    let mut results = run(rig, prefill, &[(&LONG_PAGES, 0, PREFILL_ROWS)])?;
    for start in (PREFILL_ROWS..DEPTH - 21).step_by(PREFILL_ROWS) {
        run(rig, store, &[(&LONG_PAGES, start, PREFILL_ROWS.min(DEPTH - 21 - start))])?;
    }
    results.extend(run(rig, prefill, &[(&LONG_PAGES, DEPTH - 21, 21)])?);
    let together = run(rig, step, &[(&SHORT_PAGES, 0, 5), (&LONG_PAGES, DEPTH, 11)])?;
    results.extend(&together);

    // The same rows one at a time, with two pages moved.
    let mut moved = LONG_PAGES;
    rig.backend.copy(Region::Page { cache, page: moved[1] }, Region::Page { cache, page: SPARE_PAGES[0] })?;
    let saved = rig.save(Region::Page { cache, page: moved[2] })?;
    rig.backend.write(&[Region::Page { cache, page: SPARE_PAGES[1] }], &saved)?;
    moved[1..3].copy_from_slice(&SPARE_PAGES);
    let mut alone = Vec::new();
    for (pages, positions) in [(&SHORT_PAGES[..], 0..5), (&moved, DEPTH..DEPTH + 11)] {
        for position in positions {
            alone.extend(run(rig, step, &[(pages, position, 1)])?);
        }
    }
    rig.expect_same_bits(&together, &alone, "for a row on its own, over copied pages");
    Ok(results)
}
