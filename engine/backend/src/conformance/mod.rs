//! Small seeded programs that hold a backend to the [`Reference`]: its tests, and the self-test
//! that a GPU must pass before it writes any text.

mod attention;
mod delta;
mod matmul;
mod rig;
mod rows;

use self::rig::Rig;
use crate::{Backend, BackendError, Reference, Result};

/// Runs a case's programs, and returns everything that they computed.
type Exercise = dyn Fn(&mut Rig<'_>) -> Result<Vec<f32>>;

pub struct Case {
    pub name: String,
    /// The error allowed, as a share of the result's root mean square.
    tolerance: f32,
    run: Box<Exercise>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("kernel `{kernel}` {fault}")]
pub struct Mismatch {
    pub kernel: String,
    pub fault: Fault,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("could not run: {0}")]
    Failed(#[from] BackendError),
    #[error(
        "is off by {mean:.1e} on average and {worst:.1e} at value {index}, where {allowed:.0e} is allowed"
    )]
    Inexact { mean: f32, worst: f32, index: usize, allowed: f32 },
    #[error("gives different bits {0}")]
    Unstable(&'static str),
}

pub fn cases() -> Vec<Case> {
    [matmul::cases(), rows::cases(), attention::cases(), delta::cases()].into_iter().flatten().collect()
}

impl Case {
    fn new(name: String, tolerance: f32, run: impl Fn(&mut Rig<'_>) -> Result<Vec<f32>> + 'static) -> Self {
        Self { name, tolerance, run: Box::new(run) }
    }

    /// What the case allocates stays with the backend.
    pub fn check(&self, backend: &mut dyn Backend) -> std::result::Result<(), Mismatch> {
        let compared = self
            .results(&mut Reference::new())
            .and_then(|expected| compare(&self.results(backend)?, &expected, self.tolerance));
        compared.map_err(|fault| Mismatch { kernel: self.name.clone(), fault })
    }

    fn results(&self, backend: &mut dyn Backend) -> std::result::Result<Vec<f32>, Fault> {
        let mut rig = Rig::new(backend);
        let results = (self.run)(&mut rig)?;
        rig.unstable.map_or(Ok(results), |when| Err(Fault::Unstable(when)))
    }
}

/// How far one value may stray, in units of the mean error allowed.
const WORST_FACTOR: f32 = 12.0;

fn compare(actual: &[f32], expected: &[f32], allowed: f32) -> std::result::Result<(), Fault> {
    let root_mean_square = |values: &[f32]| {
        (values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / values.len() as f64).sqrt()
            as f32
    };
    let scale = root_mean_square(expected);
    let errors: Vec<f32> = actual.iter().zip(expected).map(|(a, b)| ((a - b) / scale).abs()).collect();
    let mean = root_mean_square(&errors);
    let (index, worst) =
        errors.into_iter().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    // Written so that NaN fails.
    if mean <= allowed && worst <= WORST_FACTOR * allowed {
        return Ok(());
    }
    Err(Fault::Inexact { mean, worst, index, allowed })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_keeps_its_own_promises() {
        for case in cases() {
            assert_eq!(case.check(&mut Reference::new()), Ok(()));
        }
    }

    #[test]
    fn one_wrong_or_missing_value_among_many_is_caught() {
        let expected = vec![1.0; 10_000];
        for wrong in [0.0, f32::NAN, f32::INFINITY] {
            let mut actual = expected.clone();
            actual[77] = wrong;
            assert!(matches!(compare(&actual, &expected, 0.02), Err(Fault::Inexact { index: 77, .. })));
        }
    }
}
