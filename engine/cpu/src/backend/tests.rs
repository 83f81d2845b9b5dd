use inboard_backend::{Row, Span, conformance};
use inboard_models::{DType, HeadOrder, RopePairs};

use super::*;
use crate::matmul::LOAD_BYTES;
use crate::matmul::layout::Layout;

const CAPACITY: Capacity = Capacity { prefill_rows: 40, context: 100 };

fn backends(threads: usize) -> impl Iterator<Item = Cpu> {
    Isa::testable().map(move |isa| Cpu { isa, ..Cpu::new(Some(threads)).unwrap() })
}

fn set(cpu: &mut Cpu, buffer: Buffer, rows: usize, values: &[f32]) {
    cpu.write(&[Region::Rows { buffer, first: 0, count: rows as u32 }], bytemuck::cast_slice(values))
        .unwrap();
}

/// Runs one op on a row for each token, and returns what it left in `out`.
fn run_op(cpu: &mut Cpu, op: Op, tokens: std::ops::Range<u32>, out: Buffer) -> Vec<f32> {
    let rows: Vec<_> = tokens.map(|token| Row { token: Token::Known(token), ..Row::default() }).collect();
    let spans = [Span { rows: rows.len() as u32, commit: true, ..Span::default() }];
    let program = cpu.compile(&[op], Family::Prefill, CAPACITY).unwrap();
    cpu.run(program, &Batch { rows: &rows, spans: &spans }).unwrap();
    let region = Region::Rows { buffer: out, first: 0, count: rows.len() as u32 };
    let mut values = vec![0.0; cpu.region_bytes(region) / 4];
    cpu.read(&[region], bytemuck::cast_slice_mut(&mut values)).unwrap();
    values
}

fn product(cpu: &mut Cpu, tensor: &Tensor, values: &[f32]) -> Vec<f32> {
    let (matrix, rows) = (cpu.matrix(tensor).unwrap(), values.len() / tensor.columns);
    let (input, out) = (cpu.buffer(rows, tensor.columns).unwrap(), cpu.buffer(rows, tensor.rows).unwrap());
    set(cpu, input, rows, values);
    run_op(cpu, Op::Project { input, norm: None, outputs: vec![(matrix, out)] }, 0..rows as u32, out)
}

#[test]
fn every_instruction_set_conforms() {
    let mut failures = Vec::new();
    for mut cpu in backends(3) {
        for case in conformance::cases() {
            failures.extend(case.check(&mut cpu).err().map(|mismatch| format!("{:?}: {mismatch}", cpu.isa)));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn repacking_changes_no_weight_and_adds_few_bytes() {
    for mut cpu in backends(2) {
        for dtype in DType::ALL {
            let columns = if dtype.block_len() == 256 { 512 } else { 576 };
            let tensor = Tensor::random(dtype, 37, columns, 5);
            let (table, out) = (cpu.matrix(&tensor).unwrap(), cpu.buffer(37, columns).unwrap());
            let rows = run_op(&mut cpu, Op::Embed { table, out }, 0..37, out);
            assert!(rows == tensor.to_f32(), "{:?} {dtype:?}", cpu.isa);

            let tensor = Tensor::new(dtype, 1024, 2048, vec![0; 1024 * dtype.row_bytes(2048)]);
            let allowed = match dtype {
                DType::Iq3S => 1.27,
                DType::Q3K | DType::Iq4Xs => 1.05,
                _ => 1.01,
            };
            assert!(cpu.matrix_bytes(&tensor) as f64 <= allowed * tensor.bytes().len() as f64, "{dtype:?}");
        }
    }
}

#[test]
fn a_matrix_loaded_in_parts_is_whole() {
    let mut cpu = Cpu::new(Some(3)).unwrap();
    for dtype in [DType::F32, DType::Q4K] {
        let rows = 2 * LOAD_BYTES / dtype.row_bytes(1024) + 70;
        let tensor = Tensor::random(dtype, rows, 1024, 2);
        let (table, out) = (cpu.matrix(&tensor).unwrap(), cpu.buffer(1, 1024).unwrap());
        let mut expected = vec![0.0; 1024];
        for row in (0..rows).rev().step_by(31) {
            tensor.dequantize_row(row, &mut expected);
            let token = row as u32;
            assert!(
                run_op(&mut cpu, Op::Embed { table, out }, token..token + 1, out) == expected,
                "row {row}"
            );
        }
    }
}

/// Random data never comes near the limits of 16-bit sums, but constant weights and inputs reach them.
#[test]
fn the_largest_codes_and_inputs_do_not_overflow() {
    for mut cpu in backends(1) {
        for dtype in DType::ALL.into_iter().filter(|dtype| dtype.is_quantized()) {
            let layout = Layout::of(dtype).unwrap();
            let blocks = [0x00, 0x7f, 0x80, 0xff].into_iter().flat_map(|byte| {
                let mut block = vec![byte; dtype.block_bytes()];
                if dtype == DType::Q6K {
                    block[192..208].fill(100);
                }
                block[layout.unit_at..][..2 * layout.header.fields()].fill(0x20);
                block.repeat(256 / dtype.block_len())
            });
            let tensor = Tensor::new(dtype, 4, 256, blocks.collect::<Vec<_>>());
            let inputs: Vec<f32> =
                [[1.0, 1.0], [-1.0, -1.0], [1.0, 0.0]].iter().flat_map(|pair| pair.repeat(128)).collect();
            let (actual, weights) = (product(&mut cpu, &tensor, &inputs), tensor.to_f32());
            for (index, actual) in actual.into_iter().enumerate() {
                let terms = weights[index % 4 * 256..][..256]
                    .iter()
                    .zip(&inputs[index / 4 * 256..])
                    .map(|(w, x)| w * x);
                let (exact, size) =
                    terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
                assert!(
                    (actual - exact).abs() <= 0.01 * size + 1e-3,
                    "{:?} {dtype:?}: {actual}, not {exact}",
                    cpu.isa
                );
            }
        }
    }
}

/// Trained models have a few inputs hundreds of times the size of the rest. One scale for 256 inputs would
/// round their neighbours away, which costs SmolLM2-1.7B over 3% of perplexity.
#[test]
fn a_huge_input_coarsens_only_its_own_block() {
    let mut rng = fastrand::Rng::with_seed(4);
    let plain: Vec<f32> = (0..256).map(|at| if at < BLOCK { 0.0 } else { rng.f32() - 0.5 }).collect();
    let spike: Vec<f32> = (0..256).map(|at| if at == 5 { 500.0 } else { 0.0 }).collect();
    let both: Vec<f32> = plain.iter().zip(&spike).map(|(a, b)| a + b).collect();
    for mut cpu in backends(1) {
        for dtype in [DType::Q4K, DType::Q6K, DType::Q8_0] {
            let tensor = Tensor::random(dtype, 32, 256, 6);
            let [plain, spike, both] = [&plain, &spike, &both].map(|input| product(&mut cpu, &tensor, input));
            let size = plain.iter().fold(0.0f32, |size, value| size.max(value.abs()));
            for row in 0..32 {
                assert!((both[row] - spike[row] - plain[row]).abs() < 1e-3 * size, "{:?} {dtype:?}", cpu.isa);
            }
        }
    }
}

#[test]
fn every_kernel_gives_a_row_the_same_bits() {
    let mut rng = fastrand::Rng::with_seed(3);
    let inputs: Vec<f32> = (0..23 * 576).map(|_| rng.f32() - 0.5).collect();
    for mut cpu in backends(2) {
        for dtype in DType::ALL {
            // With a short last chunk, where the type allows one.
            let columns = if dtype.block_len() == 256 { 512 } else { 576 };
            let (tensor, inputs) = (Tensor::random(dtype, 33, columns, 9), &inputs[..23 * columns]);
            let all = product(&mut cpu, &tensor, inputs);
            for rows in [1, 2, 3, 4, 5, 8, 11] {
                let some = product(&mut cpu, &tensor, &inputs[..rows * columns]);
                assert!(some == all[..rows * 33], "{:?} {dtype:?}, {rows} rows", cpu.isa);
            }
        }
    }
}

#[test]
fn wrong_programs_are_refused() {
    let mut cpu = Cpu::new(Some(1)).unwrap();
    let tensor = Tensor::random(DType::Q8_0, 64, 64, 1);
    let (matrix, table) = (cpu.matrix(&tensor).unwrap(), cpu.table(&tensor).unwrap());
    let [input, out, narrow] = [64, 64, 32].map(|width| cpu.buffer(4, width).unwrap());
    let mut compiles =
        |outputs| cpu.compile(&[Op::Project { input, norm: None, outputs }], Family::Step, CAPACITY).is_ok();
    assert!(compiles(vec![(matrix, out)]));
    for wrong in [(matrix, narrow), (matrix, input), (matrix, Buffer(9)), (Matrix(9), out), (table, out)] {
        assert!(!compiles(vec![wrong]), "{wrong:?}");
    }
    for threads in [0, usize::MAX] {
        assert!(matches!(Cpu::new(Some(threads)), Err(BackendError::Unsupported(_))));
    }
}

#[test]
fn wrong_batches_are_refused() {
    let mut cpu = Cpu::new(Some(2)).unwrap();
    let shape = AttentionShape { query_heads: 1, kv_heads: 1, head_size: 64, gated: false };
    let cache = cpu.kv_cache(&shape, KvFormat::F16, 2).unwrap();
    let state =
        cpu.recurrent(&DeltaShape { key_heads: 1, value_heads: 1, order: HeadOrder::Tiled }, 2).unwrap();
    let table = cpu.table(&Tensor::random(DType::F16, 10, 64, 1)).unwrap();
    let [key, value] = [(); 2].map(|()| cpu.buffer(2, 64).unwrap());
    let (frequencies, pairs) = (cpu.vector(&[1.0]).unwrap(), RopePairs::Halves);
    let ops = [
        Op::Embed { table, out: key },
        Op::Gather { from: key, out: value },
        Op::Scatter { input: key, to: value },
        Op::StoreKv { cache, key, value, norm: None, frequencies, pairs },
        Op::Attend { cache, shape, query: key, norm: None, frequencies, pairs, first_key: 0, out: value },
        Op::Settle { state },
        Op::Sample { logits: key, candidates: inboard_backend::Candidates::first(10) },
    ];
    let program = cpu.compile(&ops, Family::Step, CAPACITY).unwrap();
    let mut refused = |rows: &[Row], spans: &[Span<'_>]| match cpu.run(program, &Batch { rows, spans }) {
        Ok(()) => false,
        Err(BackendError::Unsupported(_)) => true,
        Err(error) => panic!("{error}"),
    };
    let (row, span) = (Row::default(), Span { rows: 1, position: 64, pages: &[0, 1], ..Span::default() });
    for row in [
        Row { token: Token::Known(10), ..row },
        Row { token: Token::Register(64), ..row },
        Row { source: 2, ..row },
        Row { target: 2, ..row },
        Row { register: 64, ..row },
    ] {
        assert!(refused(&[row], &[span]), "{row:?}");
    }
    for span in [
        Span { rows: 2, ..span },
        Span { position: 100, ..span },
        Span { pages: &[0], ..span },
        Span { pages: &[2, 1], ..span },
        Span { slot: 2, ..span },
        Span { replay: 17, ..span },
    ] {
        assert!(refused(&[row], &[span]), "{span:?}");
    }
    assert!(refused(&[row; 2], &[span; 2]));
    assert!(refused(&[row; 3], &[Span { rows: 3, ..span }]));
    assert!(!refused(&[row; 2], &[span, Span { slot: 1, ..span }]));
    assert!(!refused(&[], &[]));
}
