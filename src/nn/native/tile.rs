//! Runs a compiled program on one tile of rows, which stays in cache from the first step to the last.

use std::mem::take;

use super::buffer::{Buffer, LINE, Parameters, Shape, padded};
use super::columns::{from_columns, to_columns};
use super::convolution::{Backward, Input};
use super::gather::{Chosen, copy_rows, gather};
use super::lanewise;
use super::linear::accumulate;
use super::lstm::Lstm;
use super::math::{elu_in_place, gelu_in_place, silu_in_place, tanh_in_place};
use super::matrix::Slot;
use super::narrow::{add_rows, project, sum};
use super::pass::Memory;
use super::pixels::Reader;
use super::placed::{Kernel, Kernels, PlacedLayer};
use super::product::{Finish, Product, Start, Strided, multiply};
use super::registers::Registers;
use super::simd::{Isa, vectorized};
use super::step::{Code, Derivative, Destination, Image, Instruction, Recurrence, Source, Step};
use crate::config::Activation;
use crate::nn::executor::Field;
use crate::nn::graph::FrameStack;
use crate::nn::graph::op::LEAKY_SLOPE;
use crate::nn::sequences::Sequences;

const DISJOINT: &str = "no step writes to what it reads";

/// What every tile of a run reads.
pub(super) struct Inputs<'a> {
    pub code: &'a Code,
    pub weights: &'a [Parameters],
    pub fields: &'a [Field<'a>],
    pub scalars: &'a [f32],
    pub row_share: f32,
    pub frame_stack: &'a FrameStack,
    pub readers: &'a [Reader],
}

/// What a tile adds to, and its rows of the output.
pub(super) struct Results<'a> {
    /// One for each network.
    pub gradients: &'a mut [Buffer],
    pub sums: &'a mut [f64],
    pub output: &'a mut [f32],
    /// Whether it is the first of its shard.
    pub is_first: bool,
}

/// One thread's memory.
#[repr(align(128))]
pub(super) struct Workspace {
    /// The tile's rows of the fields.
    pub tile: Sequences,
    kernels: Kernels,
    registers: Registers,
    buffers: Vec<Buffer>,
    /// For the length of one step.
    scratch: Buffer,
}

impl Workspace {
    pub fn new(kernels: Kernels) -> Self {
        Self {
            tile: Sequences::default(),
            kernels,
            registers: Registers::default(),
            buffers: vec![],
            scratch: Buffer::default(),
        }
    }

    /// Makes room for tiles of up to so many rows.
    pub fn reserve(&mut self, code: &Code, rows: usize) {
        for &(slot, floats) in &code.buffers {
            self.buffers.resize_with(self.buffers.len().max(slot + 1), Buffer::default);
            self.buffers[slot].grow(padded(rows) * floats);
        }
    }

    #[inline]
    pub fn run<I: Isa>(&mut self, isa: I, inputs: &Inputs, results: &mut Results) {
        self.registers.reshape(inputs.code.registers, self.tile.rows.len());
        vectorized!(isa, {
            for step in &inputs.code.steps {
                self.step(isa, step, inputs, results);
            }
        });
    }

    /// The steps that acting is made of, where a call would cost as much as the work.
    #[inline(always)]
    fn step<I: Isa>(&mut self, isa: I, step: &Step, inputs: &Inputs, results: &mut Results) {
        let Self { tile, kernels, registers, buffers, .. } = self;
        let rows = tile.rows.len();
        match *step {
            Step::Register(to, ref instruction) => self.instruction(isa, to, instruction, inputs),
            Step::Store { from, to } => {
                let values = columns_from(to, buffers, results.output);
                for (row, &value) in registers.get(from).iter().enumerate() {
                    values[row * to.step] = value;
                }
            }
            Step::StoreColumn { from, to, index } => {
                registers.store(isa, from, &mut buffers[to], index)
            }
            Step::Gather { from, ref columns, to, first_step } => {
                let (mut chosen, values) =
                    (chosen(from, tile, registers), columns_from(to, buffers, results.output));
                if first_step {
                    chosen.samples = &chosen.samples[..tile.widths[0]];
                }
                gather(
                    inputs.fields[from.field],
                    inputs.frame_stack,
                    chosen,
                    columns,
                    (values, to.step),
                );
            }
            Step::Linear { layer, x, y, activation } => {
                let [from, out] = buffers.get_disjoint_mut([x.slot, y.slot]).expect(DISJOINT);
                let weights = &inputs.weights[layer.network];
                let start = layer.bias.map_or(Start::Zero, |bias| Start::Bias(&weights[bias..]));
                let finish = match activation {
                    None => Finish::Nothing,
                    Some(Activation::Relu) => Finish::Relu,
                    Some(_) => Finish::Leaky(LEAKY_SLOPE),
                };
                let x = (Strided::rows(from, x.step), rows * layer.places);
                kernels.linears[index(layer)].forward((isa, weights), x, (start, finish), out);
            }
            _ => self.longer_step(isa, step, inputs, results),
        }
    }

    #[inline(always)]
    fn instruction<I: Isa>(
        &mut self,
        isa: I,
        to: Slot,
        instruction: &Instruction,
        inputs: &Inputs,
    ) {
        let Self { tile, registers, buffers, .. } = self;
        match *instruction {
            Instruction::Constant(bits) => registers.fill(isa, to, f32::from_bits(bits)),
            Instruction::Scalar(index) => registers.fill(isa, to, inputs.scalars[index]),
            Instruction::RowShare => registers.fill(isa, to, inputs.row_share),
            Instruction::Weight { network, offset } => {
                registers.fill(isa, to, inputs.weights[network][offset])
            }
            Instruction::Field { field, width, column } => {
                let lanes = registers.fresh(to).iter_mut().zip(&tile.rows);
                let lanes = lanes.map(|(lane, &row)| (lane, row as usize * width + column));
                match inputs.fields[field] {
                    Field::Floats(values) => lanes.for_each(|(lane, at)| *lane = values[at]),
                    Field::Flags(flags) => lanes.for_each(|(lane, at)| *lane = flags[at].into()),
                    Field::Bytes(_) => unreachable!("only observations are bytes"),
                }
            }
            Instruction::Load { from, offset } => {
                let values = &buffers[from.slot][offset..];
                for (row, lane) in registers.fresh(to).iter_mut().enumerate() {
                    *lane = values[row * from.step];
                }
            }
            Instruction::Dot { x, network, weights, bias } => {
                let (all, shape) = (&inputs.weights[network], x.shape(tile.rows.len()));
                let bias = bias.map_or(0.0, |bias| all[bias]);
                project(isa, &buffers[x.slot], shape, (&all[weights..], bias), registers.fresh(to));
            }
            Instruction::Column { from, index } => registers.load(isa, to, &buffers[from], index),
            Instruction::Function(function, from) => {
                lanewise::function(isa, function, registers.on(to, [from]))
            }
            Instruction::Binary(op, operands) => {
                lanewise::binary(isa, op, registers.on(to, operands))
            }
            Instruction::Select(operands) => lanewise::select(isa, registers.on(to, operands)),
        }
    }

    #[inline(never)]
    fn longer_step<I: Isa>(&mut self, isa: I, step: &Step, inputs: &Inputs, results: &mut Results) {
        let Self { tile, kernels, registers, buffers, scratch } = self;
        let (rows, Results { gradients, sums, output, is_first: is_first_tile }) =
            (tile.rows.len(), results);
        let on = |layer: PlacedLayer| (isa, &inputs.weights[layer.network]);
        // Lends out the buffers that a step writes, so that it can read the others.
        macro_rules! writing {
            ($($name:ident = $slot:expr),* => $work:expr) => {{
                $(let mut $name = take(&mut buffers[$slot]);)*
                $work;
                $(buffers[$slot] = $name;)*
            }};
        }
        match *step {
            Step::ToColumns { from, to } => writing!(out = to => {
                to_columns(isa, &buffers[from.slot], from.shape(rows), &mut out);
            }),
            Step::FromColumns { from, to } => writing!(out = to.slot => {
                from_columns(isa, &buffers[from], to.shape(rows), &mut out);
            }),
            Step::Sum { from, index } => sums[index] += f64::from(sum(isa, registers.get(from))),
            Step::ParameterGradient { from, network, offset } => {
                gradients[network][offset] += sum(isa, registers.get(from));
            }
            Step::Copy { from, ref columns, to } => {
                let (source, starts) =
                    (take(&mut buffers[from.slot]), (0..rows).map(|row| row * from.step));
                copy_rows(&source, starts, columns, (columns_from(to, buffers, output), to.step));
                buffers[from.slot] = source;
            }
            Step::Add { from, to } => writing!(sums = to.slot => {
                let pairs = sums[..rows * to.step].iter_mut().zip(&*buffers[from.slot]);
                vectorized!(isa, pairs.for_each(|(sum, term)| *sum += term));
            }),
            Step::Activation { activation, values, derivative } => writing!(all = values.slot => {
                let values = &mut all[..rows * values.step];
                match (activation, derivative) {
                    (Activation::Elu, Some(kept)) => elu_in_place(isa, values, &mut buffers[kept]),
                    (Activation::Silu, Some(kept)) => silu_in_place(isa, values, &mut buffers[kept]),
                    (Activation::Gelu, Some(kept)) => gelu_in_place(isa, values, &mut buffers[kept]),
                    (Activation::Relu, _) => Finish::Relu.apply(isa, lines(values), values),
                    (Activation::LeakyRelu, _) => Finish::Leaky(LEAKY_SLOPE).apply(isa, lines(values), values),
                    _ => tanh_in_place(isa, values),
                }
            }),
            Step::ActivationBackward { derivative, gradient } => writing!(all = gradient.slot => {
                let values = &mut all[..rows * gradient.step];
                times(Some(derivative), buffers).apply(isa, lines(values), values);
            }),
            Step::LinearBackward { layer, dy, dx, derivative } => writing!(out = dx.slot => {
                let (dy, finish) = ((&*buffers[dy.slot], rows * layer.places), times(derivative, buffers));
                kernels.linears[index(layer)].pass_down(on(layer), dy, finish, (&mut out, dx.step));
            }),
            Step::LinearGradient { layer, x, dy, is_first } => {
                let (linear, gradient, rows) = (
                    &mut kernels.linears[index(layer)],
                    &mut gradients[layer.network],
                    rows * layer.places,
                );
                linear.add_gradient(
                    isa,
                    (Strided::rows(&buffers[x.slot], x.step), rows),
                    &buffers[dy.slot],
                    (gradient, is_first && *is_first_tile),
                );
                if let Some(bias) = layer.bias {
                    add_rows(
                        isa,
                        &buffers[dy.slot],
                        Shape { rows, ..linear.shape },
                        &mut gradient[bias..],
                    );
                }
            }
            Step::HeadBackward { layer, dy, dx, adds, derivative } => writing!(out = dx.slot => {
                let (a, b) = (Strided::rows(&buffers[dy], padded(rows)).transposed(), &on(layer).1[layer.weight..]);
                let (start, finish) = (if adds { Start::Accumulate } else { Start::Zero }, times(derivative, buffers));
                multiply(isa, &Product { a, b, depth: index(layer), shape: dx.shape(rows), start, finish }, &mut out);
            }),
            Step::HeadGradient { layer, x, dy } => {
                let (dy, gradient) =
                    (Strided::rows(&buffers[dy], padded(rows)), &mut gradients[layer.network]);
                accumulate(
                    isa,
                    dy,
                    &buffers[x.slot],
                    rows,
                    x.shape(index(layer)),
                    (&mut gradient[layer.weight..], false),
                );
                let biases = &mut gradient[layer.bias.expect("a head has one")..][..index(layer)];
                for (bias, column) in biases.iter_mut().zip(dy.values.chunks(dy.row_step)) {
                    *bias += sum(isa, &column[..rows]);
                }
            }
            Step::Norm { layer, x, y, statistics } => writing!(out = y.slot, kept = statistics => {
                let (norm, weights) = (&kernels.norms[index(layer)], &on(layer).1[layer.weight..]);
                norm.forward(isa, &buffers[x.slot], x.by_place(rows), weights, (&mut out, &mut kept));
            }),
            Step::NormBackward { layer, x, statistics, dy, derivative, learns } => {
                writing!(out = dy.slot => {
                    let gradient = learns.then(|| &mut gradients[layer.network][layer.weight..]);
                    let (inputs, weights) = ((&*buffers[x.slot], &*buffers[statistics]), (&on(layer).1[layer.weight..], gradient));
                    kernels.norms[index(layer)].backward(isa, inputs, x.by_place(rows), weights, (&mut out, times(derivative, buffers)));
                })
            }
            Step::Convolution { layer, x, y, relu } => writing!(out = y.slot => {
                let x = image(x, inputs, buffers, (tile, registers));
                kernels.convolutions[index(layer)].forward(on(layer), (&x, rows), relu, &mut out);
            }),
            Step::ConvolutionBackward { layer, x, dy, relu, dx, learns } => {
                writing!(at_output = dy.slot => {
                    let mut at_input = dx.map(|dx| take(&mut buffers[dx]));
                    let backward = Backward {
                        dy: &mut at_output,
                        relu: relu.map(|outputs| &*buffers[outputs]),
                        dx: at_input.as_deref_mut(),
                        gradient: learns.then(|| &mut *gradients[layer.network]),
                    };
                    let x = image(x, inputs, buffers, (tile, registers));
                    kernels.convolutions[index(layer)].backward(on(layer), (&x, rows), backward);
                    drop(x);
                    dx.into_iter().zip(at_input).for_each(|(dx, at_input)| buffers[dx] = at_input);
                })
            }
            Step::Lstm { layer, buffers: slots, initial } => {
                with_lstm(slots, (tile, registers), buffers, |lstm, buffers| {
                    lstm.forward(
                        on(layer),
                        &mut kernels.linears[index(layer)],
                        initial.map(|slot| &*buffers[slot]),
                    );
                });
            }
            Step::LstmBackward { layer, buffers: slots, dy, dx, carried } => {
                with_lstm(slots, (tile, registers), buffers, |lstm, buffers| {
                    let all = buffers.get_disjoint_mut([dy, dx, carried[0], carried[1]]);
                    let [dy, dx, hidden, cell] = all.expect(DISJOINT);
                    lstm.backward(
                        on(layer),
                        &mut kernels.linears[index(layer)],
                        (dy, dx),
                        [hidden, cell],
                    );
                });
            }
            Step::Pixels { x, ref frames, y } => writing!(out = y.slot => {
                let Input::Pixels(readers, bytes) = image(x, inputs, buffers, (tile, registers)) else { unreachable!("it reads bytes") };
                let floats = scratch.grow(frames.planes.size());
                for (row, out) in out.chunks_exact_mut(y.step).take(rows).enumerate() {
                    frames.read(isa, readers, [bytes(row)].into_iter(), floats);
                    frames.spread(floats, out);
                }
            }),
            Step::Pass(ref pass) => {
                let weights = inputs.weights;
                pass.run(
                    isa,
                    Memory { samples: rows, buffers, registers, weights, gradients, scratch },
                )
            }
            Step::Register(..)
            | Step::Store { .. }
            | Step::StoreColumn { .. }
            | Step::Gather { .. }
            | Step::Linear { .. } => {
                unreachable!("the caller has run it")
            }
        }
    }
}

/// That of its kernel; or for a head, which has none, its outputs.
#[inline(always)]
fn index(layer: PlacedLayer) -> usize {
    match layer.kernel {
        Kernel::Linear { index, .. } | Kernel::Convolution(index) | Kernel::Norm(index) => index,
        Kernel::Head { width, .. } => width,
        Kernel::Parameter | Kernel::Embedding(_) => unreachable!("it has no kernel"),
    }
}

#[inline(always)]
fn columns_from<'a>(
    to: Destination,
    buffers: &'a mut [Buffer],
    output: &'a mut [f32],
) -> &'a mut [f32] {
    &mut to.slot.map_or(output, |slot| &mut buffers[slot])[to.column..]
}

/// Any matrix, as rows of one cache line.
fn lines(values: &[f32]) -> Shape {
    Shape { rows: values.len() / LINE, width: LINE }
}

fn times(derivative: Option<Derivative>, buffers: &[Buffer]) -> Finish<'_> {
    let Some(Derivative { activation, values }) = derivative else { return Finish::Nothing };
    match activation {
        Activation::Tanh => Finish::TanhDerivative(&buffers[values]),
        Activation::Relu => Finish::ReluDerivative(&buffers[values]),
        Activation::LeakyRelu => Finish::LeakyDerivative(&buffers[values], LEAKY_SLOPE),
        Activation::Elu | Activation::Silu | Activation::Gelu => Finish::Times(&buffers[values]),
    }
}

fn with_lstm(
    Recurrence { gates, before, after, starts, units }: Recurrence,
    (tile, registers): (&Sequences, &Registers),
    buffers: &mut [Buffer],
    work: impl FnOnce(&mut Lstm, &mut [Buffer]),
) {
    let slots = [gates, before[0], before[1], after[0], after[1]];
    let mut lent = slots.map(|slot| take(&mut buffers[slot]));
    let [gates, hidden_before, cell_before, hidden, cell] =
        lent.each_mut().map(|buffer| &mut **buffer);
    let (before, after, starts) =
        ([hidden_before, cell_before], [hidden, cell], registers.get(starts));
    work(&mut Lstm { units, widths: &tile.widths, starts, gates, before, after }, buffers);
    slots.into_iter().zip(lent).for_each(|(slot, buffer)| buffers[slot] = buffer);
}

fn image<'a>(
    x: Image,
    inputs: &'a Inputs,
    buffers: &'a [Buffer],
    (tile, registers): (&'a Sequences, &'a Registers),
) -> Input<'a, impl Fn(usize) -> &'a [u8]> {
    match x {
        Image::Matrix(matrix) => Input::Floats(&buffers[matrix.slot]),
        Image::Pixels(source) => {
            let Field::Bytes(bytes) = inputs.fields[source.field] else {
                unreachable!("pixels are bytes")
            };
            let chosen = chosen(source, tile, registers);
            Input::Pixels(inputs.readers, move |row| &bytes[chosen.start(row)..][..source.width])
        }
    }
}

#[inline(always)]
fn chosen<'a>(
    Source { width, count, pick, .. }: Source,
    tile: &'a Sequences,
    registers: &'a Registers,
) -> Chosen<'a> {
    Chosen { samples: &tile.rows, count, picks: pick.map(|pick| registers.get(pick)), width }
}
