use std::io::Write;

use candle_core::Device;
use candle_core::quantized::{GgmlDType, ggml_file::qtensor_from_ggml};
use inboard_models::{DType, MappedFile, Tensor};

#[test]
#[ignore = "needs the shared folder"]
fn every_block_format_decodes_to_the_oracles_values() {
    let file = std::fs::read(crate::oracle().join("goldens/quant-blocks.safetensors")).unwrap();
    let goldens = safetensors::SafeTensors::deserialize(&file).unwrap();
    for dtype in DType::ALL.into_iter().filter(|dtype| dtype.is_quantized()) {
        let golden = |part| goldens.tensor(&format!("{}.{part}", dtype.name())).unwrap().data().to_vec();
        let tensor = Tensor::new(dtype, 2, 4 * dtype.block_len(), golden("blocks"));
        assert_eq!(tensor.to_f32(), bytemuck::pod_collect_to_vec::<u8, f32>(&golden("values")), "{dtype:?}");
    }
}

#[test]
fn decoding_agrees_with_candle() {
    use {DType as D, GgmlDType as G};
    let ours = [
        D::F32,
        D::F16,
        D::Bf16,
        D::Q8_0,
        D::Q4_0,
        D::Q4_1,
        D::Q5_0,
        D::Q5_1,
        D::Q2K,
        D::Q3K,
        D::Q4K,
        D::Q5K,
        D::Q6K,
    ];
    let theirs = [
        G::F32,
        G::F16,
        G::BF16,
        G::Q8_0,
        G::Q4_0,
        G::Q4_1,
        G::Q5_0,
        G::Q5_1,
        G::Q2K,
        G::Q3K,
        G::Q4K,
        G::Q5K,
        G::Q6K,
    ];
    for (ours, theirs) in ours.into_iter().zip(theirs) {
        let tensor = Tensor::random(ours, 3, 512, 1);
        let expected = qtensor_from_ggml(theirs, tensor.bytes(), vec![3 * 512], &Device::Cpu).unwrap();
        let expected: Vec<f32> = expected.dequantize(&Device::Cpu).unwrap().to_vec1().unwrap();
        assert!(tensor.to_f32().iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-7), "{ours:?}");
    }
}

#[test]
fn random_weights_are_centred_with_the_promised_spread() {
    for dtype in DType::ALL {
        let values = Tensor::random(dtype, 64, 1024, 3).to_f32();
        let mean = values.iter().sum::<f32>() / values.len() as f32 * 32.0;
        let spread = (values.iter().map(|v| v * v).sum::<f32>() / values.len() as f32).sqrt() * 32.0;
        assert!(mean.abs() < 0.05 && (spread - 1.0).abs() < 0.05, "{dtype:?}: {mean} {spread}");
    }
}

#[test]
fn selected_rows_keep_their_order() {
    let tensor = Tensor::random(DType::Q4K, 6, 256, 4);
    let picked = tensor.select_rows(&[4..6, 1..2]);
    assert_eq!(picked.bytes(), [tensor.row(4), tensor.row(5), tensor.row(1)].concat());
    assert!(tensor.select_rows(std::slice::from_ref(&(0..6))).same_data(&tensor));
    assert!(!tensor.select_rows(&[0..3, 3..6]).same_data(&tensor));
}

#[test]
fn released_weights_can_still_be_read() {
    let heap = Tensor::random(DType::Q8_0, 64, 1024, 5);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[&[0; 7], heap.bytes()].concat()).unwrap();
    let file = MappedFile::new(&file).unwrap();
    assert!(Tensor::mapped(DType::Q8_0, 64, 1024, &file, 8).is_none());
    for tensor in [Tensor::mapped(DType::Q8_0, 64, 1024, &file, 7).unwrap(), heap] {
        tensor.release();
        assert_eq!(tensor.bytes(), Tensor::random(DType::Q8_0, 64, 1024, 5).bytes());
    }
}
