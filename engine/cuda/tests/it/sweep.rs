//! The sweep of attention's splits, and the check of what a sweep chooses.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use inboard_backend::conformance::cases;
use inboard_backend::{Backend, Batch, Capacity, Family, KvFormat, Norm, Op, Region, Row, Span};
use inboard_cuda::Cuda;
use inboard_models::{AttentionShape, DType, RopePairs, Tensor};
use serde_json::Value;

use crate::on_emulator;

const CAPACITY: Capacity = Capacity { prefill_rows: 1, context: 512 };

pub fn kept_choices(folder: &Path) -> (PathBuf, Value) {
    let mut files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let file = files.find(|path| path.extension().is_some_and(|extension| extension == "json")).unwrap();
    let choices = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    (file, choices)
}

/// Just large enough to be swept.
fn projection(cuda: &mut Cuda) -> Op {
    let tensor = Tensor::random(DType::Q4K, 128, 16384, 7);
    let (input, out) = (cuda.buffer(16, tensor.columns).unwrap(), cuda.buffer(16, tensor.rows).unwrap());
    Op::Project { input, norm: None, outputs: vec![(cuda.matrix(&tensor).unwrap(), out)] }
}

/// The bits of one row's attention over a full context.
fn attend(cuda: &mut Cuda, other_ops: &[Op]) -> Vec<u8> {
    let shape = AttentionShape { query_heads: 6, kv_heads: 1, head_size: 256, gated: false };
    let pages: Vec<u32> = (0..8).collect();
    let cache = cuda.kv_cache(&shape, KvFormat::F16, pages.len()).unwrap();
    let [query, out] = [(); 2].map(|()| cuda.buffer(16, 6 * 256).unwrap());
    let row = |buffer| Region::Rows { buffer, first: 0, count: 1 };
    let mut random = fastrand::Rng::with_seed(1);
    for region in pages.iter().map(|&page| Region::Page { cache, page }).chain([row(query)]) {
        // Without this bit, a float of either size is under 2.
        let bytes: Vec<u8> = (0..cuda.region_bytes(region)).map(|_| random.u8(..) & !0x40).collect();
        cuda.write(&[region], &bytes).unwrap();
    }
    let (frequencies, pairs) = (cuda.vector(&[1.0]).unwrap(), RopePairs::Halves);
    let op = Op::Attend { cache, shape, query, norm: None, frequencies, pairs, first_key: 0, out };
    cuda.compile(&[other_ops, std::slice::from_ref(&op)].concat(), Family::Step, CAPACITY).unwrap();
    let program = cuda.compile(&[op], Family::Step, CAPACITY).unwrap();
    let spans = [Span { rows: 1, position: 511, pages: &pages, ..Span::default() }];
    cuda.run(program, &Batch { rows: &[Row::default()], spans: &spans }).unwrap();
    let mut bytes = vec![0; cuda.region_bytes(row(out))];
    cuda.read(&[row(out)], &mut bytes).unwrap();
    bytes
}

#[test]
#[ignore = "needs the emulator"]
fn attention_is_swept_and_each_split_count_keeps_the_bits_of_a_row_in_any_batch() {
    const SHAPE: &str = "attention 6/1 x 256 in 16 bits";
    on_emulator(&[], || {
        let folder = tempfile::tempdir().unwrap();
        let tuned = || Cuda::new(0, Some(folder.path())).unwrap();
        let mut cuda = tuned();
        let ops = [projection(&mut cuda)];
        let swept = attend(&mut cuda, &ops);
        let (file, mut choices) = kept_choices(folder.path());
        assert!(choices[SHAPE].is_object(), "{choices}");

        let case = cases().into_iter().find(|case| case.name == "attention 6/1 x 256 over F16").unwrap();
        let (mut versions, mut results) = (HashSet::new(), HashSet::new());
        for splits in [2, 4, 8, 12] {
            choices[SHAPE]["size"] = splits.into();
            std::fs::write(&file, choices.to_string()).unwrap();
            let mut cuda = tuned();
            results.insert(attend(&mut cuda, &[]));
            versions.insert(cuda.info().unwrap().kernel_version);
            assert_eq!(case.check(&mut cuda), Ok(()), "{splits} splits");
        }
        // Each adds in its own order, which shows that it was used.
        assert_eq!((versions.len(), results.len()), (4, 4));
        assert!(results.contains(&swept));
    });
}

#[test]
#[ignore = "needs the emulator"]
fn right_kernels_pass_the_check_in_every_form_that_a_model_has() {
    on_emulator(&[("ORDER", &"reverse")], || {
        const WIDTH: usize = 2048;
        let folder = tempfile::tempdir().unwrap();
        let mut cuda = Cuda::new(0, Some(folder.path())).unwrap();
        let mut matrix = |rows, columns| cuda.matrix(&Tensor::random(DType::Q4K, rows, columns, 8)).unwrap();
        let [gate, up, down] = [(1024, WIDTH), (1024, WIDTH), (WIDTH, 1024)].map(|(r, c)| matrix(r, c));
        let projected = [1024, 3, 48].map(|rows| (matrix(rows, WIDTH), rows));
        let outputs = projected.map(|(matrix, rows)| (matrix, cuda.buffer(16, rows).unwrap())).into();
        let shape = AttentionShape { query_heads: 8, kv_heads: 4, head_size: 256, gated: false };
        let (cache, residual) =
            (cuda.kv_cache(&shape, KvFormat::Q8, 1).unwrap(), cuda.buffer(16, WIDTH).unwrap());
        let norm = Norm { weight: cuda.vector(&[1.0; WIDTH]).unwrap(), epsilon: 1e-6 };
        let (frequencies, pairs) = (cuda.vector(&[1.0]).unwrap(), RopePairs::Halves);
        let (query, out) = (residual, residual);
        let ops = [
            Op::Project { input: residual, norm: Some(norm), outputs },
            Op::Attend { cache, shape, query, norm: None, frequencies, pairs, first_key: 0, out },
            Op::FeedForward { residual, norm, gate, up, down },
        ];
        for family in [Family::Prefill, Family::Step] {
            cuda.compile(&ops, family, Capacity { prefill_rows: 5, ..CAPACITY }).unwrap();
        }
        let (_, choices) = kept_choices(folder.path());
        assert_eq!(choices.as_object().unwrap().len(), 7, "{choices}");
    });
}

#[test]
#[ignore = "needs the emulator"]
fn a_race_at_a_real_shape_is_named_and_no_choice_is_kept() {
    on_emulator(&[("BLOCKS", &"stale")], || {
        let folder = tempfile::tempdir().unwrap();
        let mut cuda = Cuda::new(0, Some(folder.path())).unwrap();
        let ops = [projection(&mut cuda)];
        let error = cuda.compile(&ops, Family::Step, CAPACITY).unwrap_err().to_string();
        assert!(error.contains("self-test failed") && error.contains("`Q4_K 128 x 16384`"), "{error}");
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    });
}
