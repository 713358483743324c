//! Building an ONNX graph one operator at a time.

use super::proto::{Attribute, DataType, Graph, Node, Tensor, ValueInfo};
use crate::math::packed;

/// A value in the graph, as an index into its builder's names.
#[derive(Clone, Copy)]
pub(super) struct Value(usize);

#[derive(Default)]
pub(super) struct Builder {
    pub graph: Graph,
    names: Vec<String>,
}

impl Builder {
    fn value(&mut self, name: String) -> Value {
        self.names.push(name);
        Value(self.names.len() - 1)
    }

    fn fresh_name(&self, kind: &str) -> String {
        format!("{kind}_{}", self.names.len())
    }

    pub fn input(&mut self, name: &str, element: DataType, row: &[usize]) -> Value {
        self.graph.input.push(ValueInfo::batch(name, element, row));
        self.value(name.into())
    }

    pub fn output(&mut self, name: &str, value: Value, element: DataType, row: &[usize]) {
        self.node("Identity", &[value], vec![], name.into());
        self.graph.output.push(ValueInfo::batch(name, element, row));
    }

    fn constant(
        &mut self,
        name: String,
        element: DataType,
        shape: &[usize],
        raw_data: Vec<u8>,
    ) -> Value {
        let dims = shape.iter().map(|&side| side as i64).collect();
        self.graph.initializer.push(Tensor {
            dims,
            data_type: element as i32,
            name: name.clone(),
            raw_data,
        });
        self.value(name)
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize], values: &[f32]) -> Value {
        self.constant(name.into(), DataType::Float, shape, packed::to_bytes(values))
    }

    pub fn floats(&mut self, values: &[f32]) -> Value {
        self.tensor(&self.fresh_name("floats"), &[values.len()], values)
    }

    pub fn column(&mut self, values: &[f32]) -> Value {
        self.tensor(&self.fresh_name("floats"), &[values.len(), 1], values)
    }

    pub fn ints(&mut self, values: &[i64]) -> Value {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        self.constant(self.fresh_name("ints"), DataType::Int64, &[values.len()], bytes)
    }

    pub fn bools(&mut self, values: &[bool]) -> Value {
        let bytes = values.iter().map(|&value| value.into()).collect();
        self.constant(self.fresh_name("bools"), DataType::Bool, &[values.len()], bytes)
    }

    fn node(
        &mut self,
        operator: &str,
        inputs: &[Value],
        attribute: Vec<Attribute>,
        output: String,
    ) -> Value {
        let input = inputs.iter().map(|value| self.names[value.0].clone()).collect();
        self.graph.node.push(Node {
            input,
            output: vec![output.clone()],
            op_type: operator.into(),
            attribute,
        });
        self.value(output)
    }

    pub fn apply(&mut self, operator: &str, inputs: &[Value]) -> Value {
        self.apply_with(operator, inputs, [])
    }

    pub fn apply_with(
        &mut self,
        operator: &str,
        inputs: &[Value],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Value {
        self.node(operator, inputs, attributes.into(), self.fresh_name(operator))
    }

    /// `operator` of `x` and a constant row.
    pub fn combine(&mut self, operator: &str, x: Value, row: &[f32]) -> Value {
        let row = self.floats(row);
        self.apply(operator, &[x, row])
    }

    pub fn clip(&mut self, x: Value, low: &[f32], high: &[f32]) -> Value {
        let x = self.combine("Max", x, low);
        self.combine("Min", x, high)
    }

    /// Gives each row of the batch this shape.
    pub fn reshape(&mut self, x: Value, row: &[usize]) -> Value {
        let sides = row.iter().map(|&side| side as i64);
        let shape = self.ints(&[-1].into_iter().chain(sides).collect::<Vec<_>>());
        self.apply("Reshape", &[x, shape])
    }

    pub fn columns(&mut self, x: Value, first: usize, count: usize) -> Value {
        self.slice(x, 1, first, count)
    }

    pub fn slice(&mut self, x: Value, axis: usize, first: usize, count: usize) -> Value {
        let [start, end, axis] = [first, first + count, axis].map(|n| self.ints(&[n as i64]));
        self.apply("Slice", &[x, start, end, axis])
    }
}
