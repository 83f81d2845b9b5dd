use inboard_backend::{Backend, BackendError, Batch, Capacity, Family, Op, Region, Result, Row, Span};
use inboard_cuda::{Absent, Cuda, devices, provoke_fault};

use crate::on_emulator;

/// Copies a row with a graph.
fn round_trip(cuda: &mut Cuda, value: f32) -> Result<f32> {
    let (from, out) = (cuda.buffer(1, 1)?, cuda.buffer(1, 1)?);
    let capacity = Capacity { prefill_rows: 1, context: 1 };
    let program = cuda.compile(&[Op::Gather { from, out }], Family::Step, capacity)?;
    cuda.write(&[Region::Rows { buffer: from, first: 0, count: 1 }], &value.to_ne_bytes())?;
    cuda.run(program, &Batch { rows: &[Row::default()], spans: &[Span { rows: 1, ..Span::default() }] })?;
    let mut bytes = [0; 4];
    cuda.read(&[Region::Rows { buffer: out, first: 0, count: 1 }], &mut bytes)?;
    Ok(f32::from_ne_bytes(bytes))
}

#[test]
fn looking_for_gpus_gives_some_or_a_reason() {
    match devices() {
        Ok(gpus) => assert!(!gpus.is_empty()),
        Err(absent) => {
            assert_eq!(Cuda::new(0, None).err(), Some(BackendError::Unsupported(absent.to_string())))
        }
    }
}

#[test]
#[ignore = "needs the emulator"]
fn an_old_driver_is_named() {
    on_emulator(&[("DRIVER", &"11080")], || {
        assert!(devices().unwrap_err().to_string().contains("offers CUDA 11.8"));
    });
}

#[test]
#[ignore = "needs the emulator"]
fn an_old_card_is_named() {
    on_emulator(&[("CAPABILITY", &"75")], || assert!(matches!(devices(), Err(Absent::OldCard { .. }))));
}

#[test]
#[ignore = "needs the emulator"]
fn a_driver_without_cards_is_no_failure() {
    on_emulator(&[("MEMORY", &"none")], || assert_eq!(devices(), Err(Absent::NoCard)));
}

#[test]
#[ignore = "needs the emulator"]
fn one_thread_drives_devices_of_unequal_memory() {
    on_emulator(&[("MEMORY", &"64,16")], || {
        let sizes: Vec<_> =
            devices().unwrap().iter().map(|gpu| (gpu.ordinal, gpu.total_bytes >> 20)).collect();
        assert_eq!(sizes, [(0, 64), (1, 16)]);
        let (mut large, mut small) = (Cuda::new(0, None).unwrap(), Cuda::new(1, None).unwrap());
        assert!(large.buffer(8, 1 << 20).is_ok());
        assert!(matches!(small.buffer(8, 1 << 20), Err(BackendError::OutOfMemory { .. })));
        assert_eq!((round_trip(&mut large, 1.0), round_trip(&mut small, 2.0)), (Ok(1.0), Ok(2.0)));
        assert!(matches!(Cuda::new(2, None), Err(BackendError::Unsupported(_))));
    });
}

#[test]
#[ignore = "needs the emulator"]
fn a_new_backend_works_after_a_fault_and_gets_the_memory_back() {
    on_emulator(&[("FAIL_AFTER", &"2")], || {
        let mut cuda = Cuda::new(0, None).unwrap();
        let fresh = cuda.info();
        assert_eq!(round_trip(&mut cuda, 1.0), Ok(1.0));
        assert!(round_trip(&mut cuda, 2.0).unwrap_err().to_string().contains("illegal memory access"));
        assert!(matches!(cuda.registers(), Err(BackendError::Device { .. })));
        drop(cuda);
        let mut cuda = Cuda::new(0, None).unwrap();
        assert_eq!((cuda.info(), round_trip(&mut cuda, 3.0)), (fresh, Ok(3.0)));
    });
}

#[test]
#[ignore = "needs the emulator"]
fn a_provoked_fault_is_reported_and_so_is_a_driver_that_does_not_get_over_it() {
    on_emulator(&[("FAULTS", &"last")], || {
        let mut cuda = Cuda::new(0, None).unwrap();
        provoke_fault();
        assert!(round_trip(&mut cuda, 1.0).unwrap_err().to_string().contains("illegal memory access"));
        drop(cuda);
        assert!(matches!(Cuda::new(0, None), Err(BackendError::Device { .. })));
    });
}

#[test]
#[ignore = "needs the emulator"]
fn regions_longer_than_the_pinned_memory_come_back_whole() {
    on_emulator(&[], || {
        const WIDTH: usize = 6_000_001;
        let mut cuda = Cuda::new(0, None).unwrap();
        let buffer = cuda.buffer(3, WIDTH).unwrap();
        let rows = |first, count| Region::Rows { buffer, first, count };
        let mut written = vec![0; 12 * WIDTH];
        fastrand::Rng::with_seed(1).fill(&mut written);
        cuda.write(&[rows(0, 3)], &written).unwrap();
        let mut read = vec![0; written.len()];
        cuda.read(&[rows(2, 1), rows(1, 0), rows(0, 2)], &mut read).unwrap();
        written.rotate_right(4 * WIDTH);
        assert!(read == written);
        assert!(cuda.read(&[rows(0, 1)], &mut read).is_err());
    });
}
