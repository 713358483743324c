//! Slices to tensors, and back.

use tch::kind::Element;
use tch::{Device, Tensor};

use super::Result;
use crate::env::{Observations, each_type};

/// It does not wait for the work that is queued on the device.
pub(crate) fn upload<T: Element>(values: &[T], shape: &[i64], device: Device) -> Result<Tensor> {
    Tensor::f_from_slice(values)?.f_view(shape)?.f_to_device_(device, T::KIND, true, false)
}

pub(crate) fn upload_indices(
    indices: impl Iterator<Item = usize>,
    device: Device,
) -> Result<Tensor> {
    let indices: Vec<i64> = indices.map(|index| index as i64).collect();
    upload(&indices, &[-1], device)
}

/// Images stay bytes.
pub(crate) fn upload_rows(rows: &Observations, width: usize, device: Device) -> Result<Tensor> {
    let shape = [(rows.len() / width) as i64, width as i64];
    each_type!((values = rows) => upload(values, &shape, device))
}

pub(crate) fn download(tensor: &Tensor) -> Result<Vec<f32>> {
    let count = tensor.numel();
    let mut values = vec![0.0; count];
    tensor.f_copy_data(&mut values, count)?;
    Ok(values)
}

pub(crate) fn overwrite(tensor: &mut Tensor, values: &[f32]) -> Result<()> {
    tensor.f_copy_(&Tensor::f_from_slice(values)?.f_view_as(tensor)?)
}

/// A tensor in host memory that is refilled at every step, which saves making a new one.
#[derive(Default)]
pub(crate) struct Staging(Option<(Tensor, usize)>);

impl Staging {
    /// Gives the rows on `device`.
    pub fn fill(&mut self, rows: &Observations, width: usize, device: Device) -> Result<Tensor> {
        let bytes = each_type!((values = rows) => size_of_val(&values[..]));
        let staged = match self.0.take() {
            Some((tensor, size)) if size == bytes => {
                let source = each_type!((values = rows) => values.as_ptr().cast::<u8>());
                // SAFETY: the tensor is contiguous, in host memory and `bytes` long, and libtorch
                // has finished with it: its host operations and blocking copies are synchronous.
                unsafe { tensor.data_ptr().cast::<u8>().copy_from(source, bytes) };
                tensor
            }
            _ => upload_rows(rows, width, Device::Cpu)?,
        };
        let (staged, _) = self.0.insert((staged, bytes));
        if device.is_cuda() { staged.f_to_device(device) } else { Ok(staged.shallow_clone()) }
    }
}
