//! What the conformance cases leave out: precision, large uploads and the tuned variants.

use std::collections::HashSet;

use inboard_backend::{
    Backend, Batch, Capacity, Execution, Family, Norm, Op, Reference, Region, Row, Span, Token,
};
use inboard_cuda::Cuda;
use inboard_models::{DType, Tensor};
use serde_json::json;

use crate::on_emulator;
use crate::sweep::kept_choices;

const ROWS: usize = 11;
const CAPACITY: Capacity = Capacity { prefill_rows: ROWS, context: 64 };

/// Runs the ops that `build` makes over a buffer of `width` seeded columns, and reads the buffer that it names.
fn run(
    backend: &mut dyn Backend,
    family: Family,
    width: usize,
    build: impl Fn(&mut dyn Backend, inboard_backend::Buffer) -> (Vec<Op>, inboard_backend::Buffer),
) -> Vec<f32> {
    let rows_of = |buffer| Region::Rows { buffer, first: 0, count: ROWS as u32 };
    let mut random = fastrand::Rng::with_seed(5);
    let values: Vec<f32> = (0..ROWS * width).map(|_| random.f32() - 0.5).collect();
    let input = backend.buffer(ROWS, width).unwrap();
    backend.write(&[rows_of(input)], bytemuck::cast_slice(&values)).unwrap();
    let (ops, out) = build(backend, input);
    let program = backend.compile(&ops, family, CAPACITY).unwrap();
    let rows: Vec<_> =
        (0..ROWS as u32).map(|row| Row { token: Token::Known(413 * row), ..Row::default() }).collect();
    let spans = [Span { rows: ROWS as u32, commit: true, ..Span::default() }];
    backend.run(program, &Batch { rows: &rows, spans: &spans }).unwrap();
    let mut results = vec![0.0f32; backend.region_bytes(rows_of(out)) / size_of::<f32>()];
    backend.read(&[rows_of(out)], bytemuck::cast_slice_mut(&mut results)).unwrap();
    results
}

fn product(backend: &mut dyn Backend, family: Family, tensor: &Tensor) -> Vec<f32> {
    run(backend, family, tensor.columns, |backend, input| {
        let out = backend.buffer(ROWS, tensor.rows).unwrap();
        (vec![Op::Project { input, norm: None, outputs: vec![(backend.matrix(tensor).unwrap(), out)] }], out)
    })
}

#[track_caller]
fn assert_as_close_as_f16(actual: &[f32], expected: &[f32], what: &str) {
    let squares = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>();
    let error = squares(&mut actual.iter().zip(expected).map(|(a, b)| a - b))
        / squares(&mut expected.iter().copied());
    assert!(error.sqrt() < 1.5e-3, "{what} is off by {}", error.sqrt());
}

#[test]
#[ignore = "needs the emulator"]
fn products_lose_no_more_than_f16_does() {
    on_emulator(&[], || {
        let mut cuda = Cuda::new(0, None).unwrap();
        for dtype in DType::ALL {
            // Several chunks to a warp, and a partial one where the type allows it.
            let tensor = Tensor::random(dtype, 290, if dtype.block_len() == 256 { 2560 } else { 2592 }, 1);
            let expected = product(&mut Reference::new(), Family::Step, &tensor);
            for family in [Family::Step, Family::Prefill] {
                assert_as_close_as_f16(
                    &product(&mut cuda, family, &tensor),
                    &expected,
                    &format!("{family:?} {tensor:?}"),
                );
            }
        }
    });
}

#[test]
#[ignore = "needs the emulator"]
fn warpgroups_stay_right_while_their_ring_of_tiles_goes_round() {
    on_emulator(&[("CAPABILITY", &"90"), ("ORDER", &"reverse")], || {
        let mut cuda = Cuda::new(0, None).unwrap();
        // An odd number of groups, and enough weights for the tile to be chosen by its time.
        for (dtype, rows, columns) in [(DType::Q8_0, 290, 2592), (DType::Q6K, 800, 2816)] {
            let tensor = Tensor::random(dtype, rows, columns, 1);
            let expected = product(&mut Reference::new(), Family::Step, &tensor);
            let actual = product(&mut cuda, Family::Prefill, &tensor);
            assert_as_close_as_f16(&actual, &expected, &format!("{tensor:?}"));
        }
    });
}

#[test]
#[ignore = "needs the emulator"]
fn a_matrix_that_crosses_in_several_pieces_arrives_exactly() {
    on_emulator(&[], || {
        let tensor = Tensor::random(DType::F32, 4131, 1024, 2);
        let look_up = |backend: &mut dyn Backend| {
            run(backend, Family::Step, tensor.columns, |backend, out| {
                (vec![Op::Embed { table: backend.matrix(&tensor).unwrap(), out }], out)
            })
        };
        assert!(look_up(&mut Cuda::new(0, None).unwrap()) == look_up(&mut Reference::new()));
    });
}

#[test]
#[ignore = "needs the emulator"]
fn a_sweep_is_kept_and_every_variant_that_it_may_choose_is_right() {
    const WIDTH: usize = 16384;
    let tensors = [(DType::Q4K, 64, WIDTH), (DType::Iq4Xs, 64, WIDTH), (DType::Q8_0, WIDTH, 64)]
        .map(|(dtype, rows, columns)| Tensor::random(dtype, rows, columns, 3));
    let feed_forward = |backend: &mut dyn Backend| {
        run(backend, Family::Step, WIDTH, |backend, residual| {
            let [gate, up, down] = tensors.each_ref().map(|tensor| backend.matrix(tensor).unwrap());
            let norm = Norm { weight: backend.vector(&[1.0; WIDTH]).unwrap(), epsilon: 1e-6 };
            (vec![Op::FeedForward { residual, norm, gate, up, down }], residual)
        })
    };
    on_emulator(&[], || {
        let folder = tempfile::tempdir().unwrap();
        let tuned = || Cuda::new(0, Some(folder.path())).unwrap();
        let expected = feed_forward(&mut Reference::new());
        let swept = feed_forward(&mut tuned());
        assert_as_close_as_f16(&swept, &expected, "the run that sweeps");
        assert!(feed_forward(&mut tuned()) == swept);

        let (file, mut choices) = kept_choices(folder.path());
        assert!(choices["Q4_K 64 * IQ4_XS 64 x 16384"].is_object(), "{choices}");
        let (mut versions, mut results) = (HashSet::new(), HashSet::new());
        for (warps, size) in [(2, 1), (6, 3), (10, 6), (16, 2)] {
            choices["Q4_K 64 * IQ4_XS 64 x 16384"] = json!({"warps": warps, "size": size});
            std::fs::write(&file, choices.to_string()).unwrap();
            let mut cuda = tuned();
            let actual = feed_forward(&mut cuda);
            assert_as_close_as_f16(&actual, &expected, &format!("{warps} warps in {size} splits"));
            versions.insert(cuda.info().unwrap().kernel_version);
            results.insert(bytemuck::pod_collect_to_vec::<f32, u32>(&actual));
        }
        // Each adds in its own order, which shows that it was used.
        assert_eq!((versions.len(), results.len()), (4, 4));

        let tensor = Tensor::random(DType::Q6K, 256, 8192, 4);
        let expected = product(&mut Reference::new(), Family::Prefill, &tensor);
        assert_as_close_as_f16(&product(&mut tuned(), Family::Prefill, &tensor), &expected, "swept prefill");
        assert!(std::fs::read_to_string(file).unwrap().contains("\"256 x 8192\""));
    });
}

#[test]
#[ignore = "needs the emulator"]
fn a_timed_run_gives_the_same_bits_and_counts_launches_and_bytes() {
    on_emulator(&[], || {
        let (mut cuda, tensor) = (Cuda::new(0, None).unwrap(), Tensor::random(DType::Q4K, 64, 512, 6));
        let graphed = product(&mut cuda, Family::Step, &tensor);
        cuda.set_execution(Execution::Timed);
        assert_eq!(product(&mut cuda, Family::Step, &tensor), graphed);
        let costs = cuda.take_kernel_costs();
        let counts: Vec<_> =
            costs.iter().map(|cost| (cost.name.as_str(), cost.launches, cost.bytes)).collect();
        assert_eq!(
            counts,
            [("stage_step", 1, 0), ("step_matmul_16 Q4_K 64 x 512", 1, tensor.bytes().len() as u64)]
        );
        assert!(costs.iter().all(|cost| cost.seconds > 0.0) && cuda.take_kernel_costs().is_empty());
    });
}
