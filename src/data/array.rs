//! A NumPy array of real numbers, read a row at a time.

use std::io::{BufReader, Read};

use crate::nn::graph::op::size;
use crate::pickle::Dtype;
use crate::yaml::{self, Limits};
use crate::{Error, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit is 10,000.
const MAX_HEADER_BYTES: usize = 1 << 16;

pub(super) struct Array<'a> {
    pub name: String,
    pub dtype: Dtype,
    pub rows: usize,
    /// Of one row.
    pub shape: Vec<usize>,
    /// The row that was read last.
    pub values: Vec<f64>,
    reader: Box<dyn Read + 'a>,
    /// In Fortran's order no row is in one piece, so all is read at the first. Then this has the rows read so far.
    columns: Option<(Vec<u8>, usize)>,
    bytes: Vec<u8>,
}

impl<'a> Array<'a> {
    /// Its elements are all that `reader` has left, which is `length` bytes.
    pub fn new(
        name: &str,
        dtype: &str,
        shape: &[usize],
        reader: impl Read + 'a,
        length: u64,
    ) -> Result<Self> {
        let real = dtype.split_at_checked(1).and_then(|(order, code)| Dtype::new(code, order));
        let (Some(dtype), [rows, row @ ..]) = (real.filter(|dtype| dtype.is_real()), shape) else {
            return Err(Error::input(format!(
                "`{name}` is no array of numbers with a row for each step"
            ))
            .hint("save it as floats, with a Dict's entries side by side, and each choice as one number"));
        };
        if size(&[size(shape), dtype.size()]) as u64 != length {
            return Err(Error::damaged(format!("`{name}` is not as long as its shape says")));
        }
        let reader = Box::new(BufReader::new(reader));
        Ok(Self {
            name: name.into(),
            dtype,
            rows: *rows,
            shape: row.into(),
            values: vec![],
            reader,
            columns: None,
            bytes: vec![],
        })
    }

    /// From an `.npy` file of so many bytes.
    pub fn from_npy(name: &str, mut reader: impl Read + 'a, length: u64) -> Result<Self> {
        let damaged = || Error::damaged(format!("`{name}` has no header that NumPy would write"));
        let mut used = 0;
        let mut take = |count: usize| {
            let mut bytes =
                vec![
                    0;
                    Some(count).filter(|&count| count <= MAX_HEADER_BYTES).ok_or_else(damaged)?
                ];
            used += count as u64;
            reader.read_exact(&mut bytes).map(|()| bytes).map_err(Error::damaged)
        };
        let version = *take(MAGIC.len() + 2)?
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::first)
            .ok_or_else(damaged)?;
        let count = take(if version == 1 { 2 } else { 4 })?
            .iter()
            .rfold(0, |count, &byte| count << 8 | usize::from(byte));
        // With lists for its tuples, Python's dictionary is YAML too.
        let text = String::from_utf8_lossy(&take(count)?).replace('(', "[").replace(')', "]");
        let header = yaml::parse(&text, name, Limits::CONFIG).map_err(|_| damaged())?.to_json();
        let shape: Vec<usize> =
            serde_json::from_value(header["shape"].clone()).map_err(|_| damaged())?;
        let dtype = header["descr"].as_str().unwrap_or_default();
        let array = Self::new(name, dtype, &shape, reader, length.saturating_sub(used))?;
        Ok(Self { columns: (header["fortran_order"] == true).then_some((vec![], 0)), ..array })
    }

    /// The numbers in a row.
    pub fn width(&self) -> usize {
        size(&self.shape)
    }

    /// Moves `values` on.
    pub fn advance(&mut self) -> Result<&[f64]> {
        let (width, each) = (self.width(), self.dtype.size());
        self.bytes.resize(width * each, 0);
        match &mut self.columns {
            None => self.reader.read_exact(&mut self.bytes).map_err(Error::damaged)?,
            Some((all, row)) => {
                if *row == 0 {
                    all.resize(self.rows * width * each, 0);
                    self.reader.read_exact(all).map_err(Error::damaged)?;
                }
                for (index, element) in self.bytes.chunks_exact_mut(each).enumerate() {
                    let reversed =
                        |(rest, column), side: &usize| (rest / side, column * side + rest % side);
                    let (_, column): (usize, usize) = self.shape.iter().rfold((index, 0), reversed);
                    element.copy_from_slice(&all[(column * self.rows + *row) * each..][..each]);
                }
                *row += 1;
            }
        }
        self.values.clear();
        self.dtype.append_numbers(&self.bytes, &mut self.values);
        Ok(&self.values)
    }

    /// After the last row. An archive compares its checksum only at the end.
    pub fn finish(mut self) -> Result<()> {
        self.reader.read(&mut [0]).map(drop).map_err(Error::damaged)
    }
}
