use inboard_backend::{
    Adjustment, Backend, Batch, Candidates, Capacity, Family, MAX_SPANS, Op, Region, Row, Sampler, Span,
    sample,
};
use inboard_cuda::Cuda;

use crate::on_emulator;

const WIDTH: usize = 9000;
const CANDIDATES: Candidates = Candidates { len: 8990, head: 7000, skipped: 300 };

/// Peaked, flat, full of ties, or mostly ruled out.
fn logits(random: &mut fastrand::Rng) -> Vec<f32> {
    let kind = random.u8(..4);
    let logit = |_| match (kind, 4.0 * random.f32() - 2.0) {
        (0, x) => 2.0 * x.powi(3),
        (1, x) => 0.01 * x,
        (2, x) => x.round(),
        (_, x) if random.u16(..1000) == 0 => x,
        (_, x) => [f32::NAN, f32::NEG_INFINITY][usize::from(x > 0.0)],
    };
    (0..WIDTH).map(logit).collect()
}

fn sampler<'a>(random: &mut fastrand::Rng, adjustments: &'a [Adjustment]) -> Sampler<'a> {
    Sampler {
        temperature: random.choice([0.0, 1e-4, 0.7, 1.0, 5.0]).unwrap(),
        top_k: random.choice([0, 0, 1, 20, 40, 3000, u32::MAX]).unwrap(),
        top_p: random.choice([1.0, 0.95, 0.5, 0.01]).unwrap(),
        min_p: random.choice([0.0, 0.0, 0.1, 1.0]).unwrap(),
        repetition_penalty: random.choice([1.0, 1.3]).unwrap(),
        presence_penalty: random.choice([0.0, 1.5]).unwrap(),
        frequency_penalty: random.choice([0.0, -0.25]).unwrap(),
        seed: random.u64(..),
        adjustments: &adjustments[..random.choice([0, 5, adjustments.len()]).unwrap()],
    }
}

#[test]
#[ignore = "needs the emulator"]
fn the_device_draws_what_the_host_would() {
    on_emulator(&[], || {
        let (mut cuda, mut random) = (Cuda::new(0, None).unwrap(), fastrand::Rng::with_seed(7));
        let buffer = cuda.buffer(MAX_SPANS, WIDTH).unwrap();
        let ops = [Op::Sample { logits: buffer, candidates: CANDIDATES }];
        let program = cuda.compile(&ops, Family::Step, Capacity { prefill_rows: 1, context: 64 }).unwrap();
        let adjustment = |token| Adjustment { token, count: token % 3, bias: (token % 5) as f32 - 2.0 };
        let adjustments: Vec<_> = (0..Sampler::MAX_ADJUSTMENTS as u32).map(adjustment).collect();
        let rows: Vec<_> = (0..MAX_SPANS as u32).map(|register| Row { register, ..Row::default() }).collect();
        for position in 0..30 {
            let values: Vec<_> = rows.iter().map(|_| logits(&mut random)).collect();
            let span = |_| Span {
                rows: 1,
                position,
                sampler: sampler(&mut random, &adjustments),
                ..Span::default()
            };
            let spans: Vec<_> = rows.iter().map(span).collect();
            let region = Region::Rows { buffer, first: 0, count: MAX_SPANS as u32 };
            cuda.write(&[region], bytemuck::cast_slice(&values.concat())).unwrap();
            cuda.run(program, &Batch { rows: &rows, spans: &spans }).unwrap();
            for ((mut values, span), drawn) in values.into_iter().zip(spans).zip(cuda.registers().unwrap()) {
                let expected = sample(&mut values, CANDIDATES, &span.sampler, position + 1, &[]);
                assert_eq!(drawn, expected, "{:?}", Sampler { adjustments: &[], ..span.sampler });
            }
        }
    });
}
