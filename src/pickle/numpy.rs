//! NumPy's element types and its `.npy` files, for data that Python tools left behind.

use serde_json::{Value, json};

/// An element type that holds no Python objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dtype {
    /// NumPy's letter: `b`ool, `i`nt, `u`nsigned, `f`loat, `c`omplex, `U`nicode or `S` for bytes.
    kind: u8,
    /// The number after the letter: characters for `U`, else bytes.
    width: usize,
    big_endian: bool,
}

impl Dtype {
    /// From a code such as `f4` and a byte order such as `<`.
    pub fn new(code: &str, order: &str) -> Option<Self> {
        let (kind, width) = code.split_at_checked(1)?;
        let (kind, width) = (kind.as_bytes()[0], width.parse().ok()?);
        let known = matches!(
            (kind, width),
            (b'b', 1)
                | (b'i' | b'u', 1 | 2 | 4 | 8)
                | (b'f', 2 | 4 | 8 | 16)
                | (b'c', 8 | 16 | 32)
                | (b'U' | b'S', 0..=1_000_000)
        );
        known.then_some(Self { kind, width, big_endian: order == ">" })
    }

    /// The bytes in one element.
    pub fn size(self) -> usize {
        if self.kind == b'U' { 4 * self.width } else { self.width }
    }

    /// The value of one element of a real type.
    pub fn number(self, element: &[u8]) -> Option<f64> {
        match self.kind {
            b'f' => Some(self.float(element)),
            b'i' | b'u' => self.to_json(element).as_f64(),
            _ => None,
        }
    }

    pub fn is_real(self) -> bool {
        b"biuf".contains(&self.kind)
    }

    /// Whether each element is a whole number from 0 to 255.
    pub fn is_bytes(self) -> bool {
        matches!((self.kind, self.width), (b'b' | b'u', 1))
    }

    /// Appends the values of many elements of a [real](Self::is_real) type.
    pub fn append_numbers(self, elements: &[u8], to: &mut Vec<f64>) {
        match (self.kind, self.width, self.big_endian) {
            (b'b' | b'u', 1, _) => to.extend(elements.iter().map(|&x| f64::from(x))),
            (b'f', 4, false) => {
                to.extend(elements.as_chunks().0.iter().map(|&x| f64::from(f32::from_le_bytes(x))))
            }
            (b'f', 8, false) => {
                to.extend(elements.as_chunks().0.iter().map(|&x| f64::from_le_bytes(x)))
            }
            _ => to.extend(elements.chunks(self.width).filter_map(|element| self.number(element))),
        }
    }

    /// One element. A complex number is `[real, imaginary]`; NaN and infinity are null.
    pub fn to_json(self, element: &[u8]) -> Value {
        let unused = 128 - 8 * element.len().min(16) as u32;
        match self.kind {
            b'b' => (element[0] != 0).into(),
            b'u' => (self.bits(element) as u64).into(),
            b'i' => (((self.bits(element) << unused) as i128 >> unused) as i64).into(),
            b'f' => self.float(element).into(),
            b'c' => {
                let (real, imaginary) = element.split_at(element.len() / 2);
                json!([self.float(real), self.float(imaginary)])
            }
            b'U' => {
                let letter = |unit| char::from_u32(self.bits(unit) as u32).unwrap_or('\u{fffd}');
                element.chunks(4).map(letter).collect::<String>().trim_end_matches('\0').into()
            }
            _ => String::from_utf8_lossy(element).trim_end_matches('\0').into(),
        }
    }

    fn bits(self, bytes: &[u8]) -> u128 {
        let push = |bits: u128, byte: &u8| bits << 8 | u128::from(*byte);
        if self.big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
    }

    fn float(self, bytes: &[u8]) -> f64 {
        let bits = self.bits(bytes);
        let (negative, magnitude) = match bytes.len() {
            4 => return f32::from_bits(bits as u32).into(),
            8 => return f64::from_bits(bits as u64),
            2 => {
                let (exponent, fraction) = ((bits >> 10) as i32 & 31, (bits & 1023) as f64);
                let magnitude = match exponent {
                    0 => fraction * 2f64.powi(-24),
                    31 if fraction == 0.0 => f64::INFINITY,
                    31 => f64::NAN,
                    _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
                };
                (bits >> 15 == 1, magnitude)
            }
            // x86's 80-bit long double, padded.
            _ => {
                let (exponent, significand) = ((bits >> 64) as i32 & 0x7FFF, bits as u64 as f64);
                (bits >> 79 & 1 == 1, significand / 2f64.powi(63) * 2f64.powi(exponent - 16383))
            }
        };
        if negative { -magnitude } else { magnitude }
    }

    /// An `.npy` file, format 1.0, of these elements as they lie in memory.
    pub fn npy(self, shape: &[usize], fortran: bool, elements: &[u8]) -> Vec<u8> {
        let (order, kind) = (if self.big_endian { '>' } else { '<' }, self.kind as char);
        let shape: String = shape.iter().map(|length| format!("{length},")).collect();
        let fortran = if fortran { "True" } else { "False" };
        let width = self.width;
        let text = format!(
            "{{'descr': '{order}{kind}{width}', 'fortran_order': {fortran}, 'shape': ({shape})}}"
        );
        let padded = (10 + text.len() + 1).next_multiple_of(64) - 10;
        let text = format!("{text:width$}\n", width = padded - 1);
        [b"\x93NUMPY\x01\x00", &(padded as u16).to_le_bytes()[..], text.as_bytes(), elements]
            .concat()
    }
}
