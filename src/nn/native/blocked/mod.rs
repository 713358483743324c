//! The matrix product for what does not fit in the first-level cache: wide layers and convolutions.
//!
//! A's entries are found through a list of offsets for its rows and one for its depth, so a
//! convolution reads its image in place. B goes by in blocks that stay in the second-level cache,
//! while the next block is fetched. Each sum is taken in the order of its depth, as in `product.rs`,
//! so the two give the same bits.

pub(super) mod engine;
pub(super) mod pack;

pub(crate) use engine::Engine;

use super::buffer::LINE;
use engine::{Lanes, WithLanes, prefetch};

/// A block of B is at most this deep.
const DEPTH: usize = 512;
/// And has about this many words.
const BLOCK: usize = 32 * 1024;
/// A tile asks for a few lines of what comes next after every so many steps along the depth.
const STRETCH: usize = 16;
const MOST_LINES_FETCHED: usize = 8;

/// Offset `i`, of `count`, is `table[i % table.len()] + i / table.len() * period`.
#[derive(Clone, Copy)]
pub(super) struct Offsets<'a> {
    pub table: &'a [usize],
    pub period: usize,
    pub count: usize,
}

impl Offsets<'_> {
    pub fn every(step: usize, count: usize) -> Self {
        Self { table: &[0], period: step, count }
    }

    /// None of them is larger.
    fn bound(self) -> usize {
        let used = &self.table[..self.count.min(self.table.len())];
        used.iter().max().expect("there is one") + (self.count - 1) / self.table.len() * self.period
    }

    /// Gives the offsets in turn, and then the last one for ever.
    #[inline(always)]
    fn cursor(self) -> impl FnMut() -> usize {
        let (mut at, mut base, mut left) = (0, 0, self.count);
        move || {
            let offset = base + self.table[at];
            if left > 1 {
                (at, left) = (at + 1, left - 1);
                if at == self.table.len() {
                    (at, base) = (0, base + self.period);
                }
            }
            offset
        }
    }
}

/// A matrix whose entry `(row, k)` is at the sum of those two offsets.
#[derive(Clone, Copy)]
pub(super) struct Gathered<'a> {
    pub values: &'a [f32],
    pub rows: Offsets<'a>,
    pub depth: Offsets<'a>,
}

impl<'a> Gathered<'a> {
    pub fn rows(values: &'a [f32], stride: usize, rows: usize, depth: usize) -> Self {
        Self { values, rows: Offsets::every(stride, rows), depth: Offsets::every(1, depth) }
    }

    pub fn transposed(self) -> Self {
        Self { rows: self.depth, depth: self.rows, ..self }
    }
}

/// A matrix in panels of a cache line's width. Row `k` of panel `p` is at `k depth_step + p panel_step`.
#[derive(Clone, Copy)]
pub(super) struct Panels<'a> {
    pub values: &'a [f32],
    pub depth_step: usize,
    pub panel_step: usize,
    /// With its padding.
    pub columns: usize,
}

impl<'a> Panels<'a> {
    /// A row-major matrix, where it lies.
    pub fn rows(values: &'a [f32], stride: usize, columns: usize) -> Self {
        Self { values, depth_step: stride, panel_step: LINE, columns }
    }
}

/// What becomes of C.
#[derive(Clone, Copy)]
pub(super) enum Into<'a> {
    /// `A B`.
    Product,
    /// `A B` plus this row, and then perhaps ReLU.
    Biased { bias: &'a [f32], relu: bool },
    /// The sums go on from what it holds.
    Sum,
    /// `A B` is added to it, so its rows may overlap.
    Overlapping,
}

/// C's row `i` starts at `c[c_rows[i]]`.
pub(super) fn multiply(
    engine: Engine,
    (a, b): (Gathered, Panels),
    into: Into,
    (c, c_rows): (&mut [f32], Offsets),
) {
    engine.dispatch(Job::new(a, b, into, c, c_rows));
}

/// A product whose bounds have been checked.
pub(super) struct Job<'a> {
    a: Gathered<'a>,
    b: Panels<'a>,
    into: Into<'a>,
    c: &'a mut [f32],
    c_rows: Offsets<'a>,
}

impl<'a> Job<'a> {
    pub fn new(
        a: Gathered<'a>,
        b: Panels<'a>,
        into: Into<'a>,
        c: &'a mut [f32],
        c_rows: Offsets<'a>,
    ) -> Self {
        assert!(a.rows.count > 0 && a.rows.count == c_rows.count && a.depth.count > 0);
        assert!(b.columns > 0 && b.columns.is_multiple_of(LINE));
        assert!(a.values.len() > a.rows.bound() + a.depth.bound());
        let last = (a.depth.count - 1) * b.depth_step + (b.columns / LINE - 1) * b.panel_step;
        assert!(b.values.len() >= last + LINE && c.len() >= c_rows.bound() + b.columns);
        assert!(!matches!(into, Into::Biased { bias, .. } if bias.len() < b.columns));
        Self { a, b, into, c, c_rows }
    }
}

/// The part of a product that uses one block of B.
struct Block<'a> {
    /// A's offsets along it.
    depth: &'a [usize],
    first_k: usize,
    is_last: bool,
    columns: std::ops::Range<usize>,
    /// Where the block after it starts, as `(k, column)`.
    next: Option<(usize, usize)>,
}

impl WithLanes for Job<'_> {
    fn run<L: Lanes>(mut self, lanes: L) {
        let (depth, columns) = (self.a.depth.count, self.b.columns);
        let deep = depth.div_ceil(depth.div_ceil(DEPTH));
        let wide = (BLOCK / deep).next_multiple_of(4 * LINE);
        let (mut cursor, mut offsets) = (self.a.depth.cursor(), [0; DEPTH]);
        for first_k in (0..depth).step_by(deep) {
            let offsets = &mut offsets[..deep.min(depth - first_k)];
            offsets.fill_with(&mut cursor);
            let is_last = first_k + deep >= depth;
            for first in (0..columns).step_by(wide) {
                let end = columns.min(first + wide);
                let next = match end < columns {
                    true => Some((first_k, end)),
                    false => (!is_last).then_some((first_k + deep, 0)),
                };
                let block = Block { depth: offsets, first_k, is_last, columns: first..end, next };
                // Fewer vectors across need more rows, to keep enough sums in flight.
                match (L::REGISTERS >= 32, L::LANES) {
                    (true, 16) if columns < 4 * LINE => self.block::<L, 8, 2>(lanes, &block),
                    (true, _) => self.block::<L, 6, 4>(lanes, &block),
                    (false, _) => self.block::<L, 6, 2>(lanes, &block),
                }
            }
        }
    }
}

/// The rows of one tile, and of the one below it. Past the last row, they repeat that one.
struct Rows<const R: usize> {
    a: [*const f32; R],
    c: [*mut f32; R],
    count: usize,
    below: [*mut f32; R],
}

/// A run of B that a tile fetches ahead.
#[derive(Clone, Copy)]
struct Ahead {
    from: *const f32,
    lines_per_stretch: usize,
}

impl Job<'_> {
    /// In tiles of `R` rows by up to `V` vectors.
    fn block<L: Lanes, const R: usize, const V: usize>(&mut self, lanes: L, block: &Block) {
        let (a, b, c) = (self.a, self.b, self.c.as_mut_ptr());
        let (mut a_row, mut c_row) = (a.rows.cursor(), self.c_rows.cursor());
        let mut c_rows = || std::array::from_fn(|_| c.wrapping_add(c_row()));
        let mut rows =
            Rows::<R> { a: [a.values.as_ptr(); R], c: [c; R], count: 0, below: c_rows() };

        // The tiles share out the next block: each takes a part of one of its panels.
        let panels = block.columns.len() / LINE;
        let tiles = a.rows.count.div_ceil(R) * block.columns.len().div_ceil(V * L::LANES);
        let stretches = block.depth.len().div_ceil(STRETCH);
        let lines = (STRETCH * panels).div_ceil(tiles).min(MOST_LINES_FETCHED);
        let (mut panel, mut done) = (0, 0);
        let mut ahead = || {
            let (k, column) = block.next.unwrap_or_default();
            let at = (k + done) * b.depth_step + (column / LINE + panel) * b.panel_step;
            let is_due = block.next.is_some() && done < block.depth.len();
            (panel, done) =
                if panel + 1 < panels { (panel + 1, done) } else { (0, done + lines * stretches) };
            let from = b.values.as_ptr().wrapping_add(at);
            Ahead { from, lines_per_stretch: if is_due { lines } else { 0 } }
        };

        for first in (0..a.rows.count).step_by(R) {
            rows = Rows {
                a: std::array::from_fn(|_| a.values.as_ptr().wrapping_add(a_row())),
                c: rows.below,
                count: R.min(a.rows.count - first),
                below: c_rows(),
            };
            // From the right, so that overlapping rows are added in their order whatever the tiles' shape.
            let mut end = block.columns.end;
            while end > block.columns.start {
                let tile = Tile { b, into: self.into, block, rows: &rows, end, ahead: ahead() };
                // SAFETY: `Job::new` has checked every row and every `k`, and no tile is wider than
                // what is left. Only vectors of 16 lanes can leave a single one.
                end -= unsafe {
                    match (end - block.columns.start) / L::LANES {
                        left if left >= V => tile.compute::<L, V>(lanes),
                        1 if L::LANES == 16 => tile.compute::<L, 1>(lanes),
                        _ => tile.compute::<L, 2>(lanes),
                    }
                };
            }
        }
    }
}

struct Tile<'a, const R: usize> {
    b: Panels<'a>,
    into: Into<'a>,
    block: &'a Block<'a>,
    rows: &'a Rows<R>,
    /// The column after its last.
    end: usize,
    ahead: Ahead,
}

impl<const R: usize> Tile<'_, R> {
    /// Gives the columns that it has done.
    ///
    /// # Safety
    /// It must be a part of a [`Job`], with `V` vectors within that job's columns.
    #[inline(never)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds unroll into registers")]
    unsafe fn compute<L: Lanes, const V: usize>(&self, lanes: L) -> usize {
        let Self { b, into, block, rows, end, ahead } = *self;
        let column = end - V * L::LANES;
        lanes.enter(
            #[inline(always)]
            // SAFETY: the caller's promise. C is reached only through the pointers in `rows`.
            || unsafe {
                let mut sums = [[lanes.splat(0.0); V]; R];
                let at = |r: usize, v: usize| rows.c[r].add(column + v * L::LANES);
                macro_rules! each {
                    (|$r:ident, $v:ident| $body:expr) => {
                        for $r in 0..R {
                            for $v in 0..V {
                                $body;
                            }
                        }
                    };
                }
                match (into, block.first_k) {
                    (Into::Overlapping, _) | (Into::Product, 0) => {}
                    (Into::Biased { bias, .. }, 0) => {
                        let bias = bias.as_ptr().add(column);
                        each!(|r, v| sums[r][v] = lanes.read(bias.add(v * L::LANES)))
                    }
                    _ => each!(|r, v| sums[r][v] = lanes.read(at(r, v))),
                }

                let place = |column: usize| column / LINE * b.panel_step + column % LINE;
                let corner = block.first_k * b.depth_step + place(column);
                let (mut from_b, mut fetched) = (b.values.as_ptr().add(corner), ahead.from);
                let from_a = rows.a;
                for (stretch, offsets) in block.depth.chunks(STRETCH).enumerate() {
                    for _ in 0..ahead.lines_per_stretch {
                        prefetch(fetched);
                        fetched = fetched.wrapping_add(b.depth_step);
                    }
                    if let Some(below) = rows.below.get(stretch) {
                        for line in 0..(V * L::LANES).div_ceil(LINE) {
                            prefetch(below.wrapping_add(column + line * LINE));
                        }
                    }
                    for &offset in offsets {
                        let mut strip = [lanes.splat(0.0); V];
                        for v in 0..V {
                            strip[v] = lanes.read(from_b.add(place(v * L::LANES)));
                        }
                        for r in 0..R {
                            let factor = lanes.splat(*from_a[r].add(offset));
                            for v in 0..V {
                                sums[r][v] = lanes.multiply_add(factor, strip[v], sums[r][v]);
                            }
                        }
                        from_b = from_b.wrapping_add(b.depth_step);
                    }
                }

                // A repeated row has the same sums, so only adding them has to leave it out.
                match into {
                    Into::Biased { relu: true, .. } if block.is_last => {
                        each!(|r, v| lanes.write(at(r, v), lanes.relu(sums[r][v])))
                    }
                    Into::Overlapping => each!(|r, v| if r < rows.count {
                        lanes.write(at(r, v), lanes.add(lanes.read(at(r, v)), sums[r][v]))
                    }),
                    _ => each!(|r, v| lanes.write(at(r, v), sums[r][v])),
                }
            },
        );
        V * L::LANES
    }
}
