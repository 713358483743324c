//! Every copy between the host and the device, counted.

use std::cell::Cell;
use std::ops::Range;

use tch::{Device, Kind, Tensor};

use super::library::Result;
use crate::nn::executor::Field;

/// Parts of one upload start at multiples of this, which suits any type and any kernel.
const ALIGNMENT: usize = 256;

/// How many copies a thread has made. Only a download waits for the device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Transfers {
    pub uploads: u64,
    pub downloads: u64,
}

thread_local! {
    pub(crate) static TRANSFERS: Cell<Transfers> = Cell::default();
}

/// Numbers of one type.
#[derive(Clone, Copy)]
pub(super) struct Part<'a>(&'a [u8], Kind);

impl<'a> Part<'a> {
    pub fn of<T: tch::kind::Element>(values: &'a [T]) -> Self {
        // SAFETY: an element is a number or a bool, which has no padding.
        Self(
            unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) },
            T::KIND,
        )
    }
}

impl<'a> From<&Field<'a>> for Part<'a> {
    fn from(field: &Field<'a>) -> Self {
        match *field {
            Field::Floats(values) => Self::of(values),
            Field::Flags(flags) => Self::of(flags),
            Field::Bytes(bytes) => Self::of(bytes),
        }
    }
}

/// A [`Part`] on the device. It becomes a tensor only if something reads it.
pub(super) struct Uploaded {
    /// All the parts of its upload, as floats, and its bytes among those.
    packed: Tensor,
    bytes: Range<usize>,
    kind: Kind,
}

impl Uploaded {
    pub fn rows(&self, width: usize) -> Result<Tensor> {
        let (size, other) = (self.kind.elt_size_in_bytes(), self.kind != Kind::Float);
        let all = other.then(|| self.packed.f_view_dtype(self.kind)).transpose()?;
        let [rows, width, start] =
            [self.bytes.len() / size / width, width, self.bytes.start / size].map(|n| n as i64);
        all.as_ref().unwrap_or(&self.packed).f_as_strided([rows, width], [width, 1], start)
    }

    pub fn flat(&self) -> Result<Tensor> {
        self.rows(1)?.f_view(-1)
    }
}

/// One copy for all the parts, from pinned memory, which does not wait for the device.
pub(super) fn upload(parts: &[Part], device: Device) -> Result<Vec<Uploaded>> {
    TRANSFERS
        .with(|count| count.update(|so_far| Transfers { uploads: so_far.uploads + 1, ..so_far }));
    let room = |Part(bytes, _): &Part| bytes.len().next_multiple_of(ALIGNMENT);
    let size = parts.iter().map(room).sum::<usize>().max(ALIGNMENT);
    let mut packed =
        Tensor::f_empty([(size / size_of::<f32>()) as i64], (Kind::Float, Device::Cpu))?;
    if device.is_cuda() {
        // libtorch keeps pinned blocks, and hands one out again only when its copy is done. Its public
        // `pin_memory` would warn at every call, since tch always passes it a device.
        packed = packed.f_internal_pin_memory(device)?;
    }
    let starts = parts.iter().scan(0, |end, part| Some(std::mem::replace(end, *end + room(part))));
    for (Part(bytes, _), start) in parts.iter().zip(starts.clone()) {
        // SAFETY: the tensor is new, contiguous, in host memory and long enough for every part.
        unsafe { packed.data_ptr().cast::<u8>().add(start).copy_from(bytes.as_ptr(), bytes.len()) };
    }
    if device.is_cuda() {
        packed = packed.f_to_device_(device, Kind::Float, true, false)?;
    }
    let placed = |(&Part(bytes, kind), start): (&Part, usize)| Uploaded {
        packed: packed.shallow_clone(),
        bytes: start..start + bytes.len(),
        kind,
    };
    Ok(parts.iter().zip(starts).map(placed).collect())
}

pub(super) fn upload_floats(values: &[f32], device: Device) -> Result<Tensor> {
    upload(&[Part::of(values)], device)?[0].flat()
}

pub(super) fn download<T: tch::kind::Element + Default + Copy>(tensor: &Tensor) -> Result<Vec<T>> {
    TRANSFERS.with(|count| {
        count.update(|so_far| Transfers { downloads: so_far.downloads + 1, ..so_far })
    });
    let mut values = vec![T::default(); tensor.numel()];
    tensor.f_copy_data(&mut values, tensor.numel())?;
    Ok(values)
}

pub(super) fn overwrite(tensor: &mut Tensor, values: &[f32]) -> Result<()> {
    tensor.f_copy_(&upload_floats(values, tensor.device())?)
}
