//! A matrix of weights and its three products, by whichever kernel suits its size.

use super::blocked::pack::{Packed, rows_of_words};
use super::blocked::{self, Engine, Into, Offsets};
use super::buffer::{Buffer, Parameters, Shape, TILE, padded, stride};
use super::narrow::transpose;
use super::product::{Finish, Product, Start, Strided, multiply};
use super::simd::Isa;
use super::sparse::{LEAST_INPUTS, Sparse};

/// A matrix with more weights than this is multiplied in blocks.
pub(super) const MOST_DIRECT: usize = 256 * 256;
/// Fewer rows take a smaller one directly in any case, which in f32 gives the same bits.
const FEW_ROWS: usize = 12;

/// `[inputs, width]`, in padded rows.
#[derive(Clone)]
pub(super) struct Linear {
    pub shape: Shape,
    /// Where it is in the parameters.
    pub offset: usize,
    /// Those of the parameters that its copies for going forward and backward were made from.
    versions: [u64; 2],
    method: Method,
    /// For one that looks whether its inputs are mostly zeros.
    sparse: Option<Sparse>,
}

#[derive(Clone)]
enum Method {
    Direct { transposed: Buffer },
    Blocked(Box<Blocked>),
}

#[derive(Clone)]
struct Blocked {
    engine: Engine,
    weights: Packed,
    transposed: Packed,
    inputs: Packed,
    deltas: Packed,
    scratch: Buffer,
}

impl Blocked {
    /// With its own copy of the weights, which are the product's B.
    fn forward<I: Isa>(&mut self, isa: I, product: &Product, is_stale: bool, out: &mut [f32]) {
        let Product { a, b, depth, shape, start, finish } = *product;
        let (on, x) = ((isa, self.engine), (a.values, a.row_step));
        if is_stale {
            self.weights.fill(on, (b, shape.stride()), Shape { rows: depth, ..shape });
        }
        let a = rows_of_words(on, x, Shape { width: depth, ..shape }, &mut self.scratch);
        let (into, finish) = match (start, finish) {
            (Start::Bias(bias), Finish::Relu) => {
                (Into::Biased { bias, relu: true }, Finish::Nothing)
            }
            (Start::Bias(bias), _) => (Into::Biased { bias, relu: false }, finish),
            (Start::Accumulate, _) => (Into::Sum, finish),
            (Start::Zero, _) => (Into::Product, finish),
        };
        let c_rows = Offsets::every(shape.stride(), shape.rows);
        blocked::multiply(self.engine, (a, self.weights.panels()), into, (out, c_rows));
        finish.apply(isa, shape, out);
    }
}

impl Linear {
    /// It is blocked if it has an `engine`. To pass deltas down, it needs whole lines of rows.
    pub fn new(shape: Shape, offset: usize, engine: Option<Engine>) -> Self {
        let blocked = |engine| {
            let (weights, transposed, inputs, deltas, scratch) = Default::default();
            Blocked { engine, weights, transposed, inputs, deltas, scratch }
        };
        let method = engine.map_or(Method::Direct { transposed: Buffer::default() }, |engine| {
            Method::Blocked(blocked(engine).into())
        });
        Self { shape, offset, versions: [0; 2], method, sparse: None }
    }

    /// For one that reads observations. In bf16 it does not, since that would round only some batches.
    pub fn skip_zeros(&mut self) {
        let rounds = matches!(&self.method, Method::Blocked(kernel) if kernel.engine.factors() > 1);
        self.sparse = (self.shape.rows >= LEAST_INPUTS && !rounds).then(Sparse::default);
    }

    /// `out = finish(start + x W)`, for `rows` rows.
    // Acting for a few environments, the call would take as long as a small product.
    #[inline(always)]
    pub fn forward<I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        (a, rows): (Strided, usize),
        (start, finish): (Start, Finish),
        out: &mut [f32],
    ) {
        let (b, depth) = (&parameters[self.offset..], self.shape.rows);
        let product = Product { a, b, depth, shape: Shape { rows, ..self.shape }, start, finish };
        if let Some(sparse) = &mut self.sparse
            && sparse.read(isa, a, Shape { rows, width: depth })
        {
            return sparse.multiply(isa, &product, out);
        }
        let is_brief = rows < FEW_ROWS && depth * self.shape.width <= MOST_DIRECT;
        match &mut self.method {
            Method::Blocked(kernel) if !is_brief || kernel.engine.factors() > 1 => {
                kernel.forward(isa, &product, parameters.is_newer_than(&mut self.versions[0]), out)
            }
            _ => multiply(isa, &product, out),
        }
    }

    /// `below = finish(deltas Wᵀ)`, in rows that are `step` apart. Only a blocked one with nothing
    /// to finish takes another step than the usual stride.
    pub fn pass_down<I: Isa>(
        &mut self,
        (isa, parameters): (I, &Parameters),
        (deltas, rows): (&[f32], usize),
        finish: Finish,
        (below, step): (&mut [f32], usize),
    ) {
        let (weights, matrix) = (&parameters[self.offset..], self.shape);
        let (shape, depth) = (Shape { rows, width: matrix.rows }, matrix.width);
        let is_stale = parameters.is_newer_than(&mut self.versions[1]);
        match &mut self.method {
            Method::Direct { transposed } => {
                if is_stale {
                    transposed.grow(padded(depth) * shape.stride());
                    transpose(isa, weights, matrix, transposed);
                }
                let (a, start) = (Strided::rows(deltas, stride(depth)), Start::Zero);
                multiply(isa, &Product { a, b: transposed, depth, shape, start, finish }, below);
            }
            Method::Blocked(kernel) => {
                let Blocked { engine, transposed, scratch, .. } = &mut **kernel;
                if is_stale {
                    transposed.fill_transposed((isa, *engine), weights, matrix, scratch);
                }
                let (from, matrix) = ((deltas, stride(depth)), Shape { rows, width: depth });
                let a = rows_of_words((isa, *engine), from, matrix, scratch);
                let c = (&mut *below, Offsets::every(step, rows));
                blocked::multiply(*engine, (a, transposed.panels()), Into::Product, c);
                finish.apply(isa, shape, below);
            }
        }
    }

    /// Adds `xᵀ deltas` to its part of `gradient`, or with `replaces` puts it there. The rows of `x`
    /// must be padded.
    pub fn add_gradient<I: Isa>(
        &mut self,
        isa: I,
        (x, rows): (Strided, usize),
        deltas: &[f32],
        (gradient, replaces): (&mut [f32], bool),
    ) {
        let (shape, gradient) = (self.shape, &mut gradient[self.offset..]);
        if let Some(sparse) = &mut self.sparse
            && sparse.read(isa, x, Shape { rows, width: shape.rows })
        {
            if replaces {
                gradient[..shape.rows * shape.stride()].fill(0.0);
            }
            return sparse.add_gradient(isa, deltas, shape, gradient);
        }
        let Method::Blocked(kernel) = &mut self.method else {
            return accumulate(isa, x.transposed(), deltas, rows, shape, (gradient, replaces));
        };
        let on = (isa, kernel.engine);
        kernel.inputs.fill(on, (x.values, x.row_step), Shape { rows, width: shape.rows });
        kernel.deltas.fill(on, (deltas, shape.stride()), Shape { rows, ..shape });
        let factors = (kernel.inputs.transposed(), kernel.deltas.panels());
        let c_rows = Offsets::every(shape.stride(), shape.rows);
        blocked::multiply(
            kernel.engine,
            factors,
            if replaces { Into::Product } else { Into::Sum },
            (gradient, c_rows),
        );
    }
}

/// `c += a b`, or with `replaces`, `c = a b`.
pub(super) fn accumulate<I: Isa>(
    isa: I,
    a: Strided,
    b: &[f32],
    depth: usize,
    shape: Shape,
    (c, replaces): (&mut [f32], bool),
) {
    // With 16 lanes, a whole tile's strip of `b` and the lines of `a` do not fit in L1 together.
    // That matters once there are enough rows to read them again.
    let part = if I::LANES == 16 && shape.rows >= 12 { TILE / 2 } else { TILE };
    for first in (0..depth).step_by(part) {
        let a = Strided { values: &a.values[first * a.depth_step..], ..a };
        let (b, depth) = (&b[first * shape.stride()..], part.min(depth - first));
        let start = if replaces && first == 0 { Start::Zero } else { Start::Accumulate };
        multiply(isa, &Product { a, b, depth, shape, start, finish: Finish::Nothing }, c);
    }
}
