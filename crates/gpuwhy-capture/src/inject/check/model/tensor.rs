//! A tensor of floating-point numbers, and the rows of bytes that hold its elements and nothing else.

use std::ops::Range;

use super::layout::View;

/// `device/layout.h` numbers them alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Float64 = 1,
    Float32,
    Float16,
    Bfloat16,
    E5m2,
    E4m3,
}

impl Element {
    pub fn numbered(number: u32) -> Option<Element> {
        use Element::*;
        [Float64, Float32, Float16, Bfloat16, E5m2, E4m3].into_iter().find(|element| *element as u32 == number)
    }

    pub fn bytes(self) -> u64 {
        [8, 4, 2, 2, 1, 1][self as usize - 1]
    }

    pub fn name(self) -> &'static str {
        ["float64", "float32", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"][self as usize - 1]
    }
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub start: u64,
    pub element: Element,
    pub device: u8,
    /// Each axis's size, and its stride in elements.
    pub axes: Vec<(u64, u64)>,
}

impl Tensor {
    pub fn elements(&self) -> u64 {
        self.axes.iter().fold(1, |all, axis| all.saturating_mul(axis.0))
    }

    pub fn span(&self) -> Range<u64> {
        let reach =
            |all: u64, &(size, stride): &(u64, u64)| all.saturating_add(size.saturating_sub(1).saturating_mul(stride));
        self.start..self.start.saturating_add(self.axes.iter().fold(1, reach).saturating_mul(self.element.bytes()))
    }

    /// Such as `float16[4, 128]`.
    pub fn name(&self) -> String {
        format!("{}{:?}", self.element.name(), Vec::from_iter(self.axes.iter().map(|axis| axis.0)))
    }

    /// `None` if it has gaps along more than three axes.
    pub fn view(&self) -> Option<View> {
        let bytes = self.element.bytes();
        let mut axes: Vec<_> = self.axes.iter().copied().filter(|&(size, stride)| size > 1 && stride > 0).collect();
        axes.sort_by_key(|axis| axis.1);
        axes.dedup_by(|outer, inner| (outer.1 == inner.0 * inner.1).then(|| inner.0 *= outer.0).is_some());
        let row = if axes.first().is_some_and(|axis| axis.1 == 1) { axes.remove(0).0 } else { 1 };
        let (start, element) = (self.start, self.element as u32);
        let mut view = View { start, row_bytes: row * bytes, strides: [0; 3], sizes: [1; 3], element };
        for (axis, (size, stride)) in axes.into_iter().enumerate() {
            *view.sizes.get_mut(axis)? = size.try_into().ok()?;
            view.strides[axis] = stride * bytes;
        }
        Some(view)
    }

    /// The index of the element at an address, where the strides make that plain.
    pub fn index_at(&self, address: u64) -> Option<Vec<u64>> {
        let (mut left, mut index) = (address.checked_sub(self.start)? / self.element.bytes(), vec![0; self.axes.len()]);
        let mut axes: Vec<_> = self.axes.iter().enumerate().filter(|(_, axis)| axis.0 > 1 && axis.1 > 0).collect();
        axes.sort_by_key(|(_, axis)| std::cmp::Reverse(axis.1));
        for (at, &(size, stride)) in axes {
            index[at] = (left / stride).min(size - 1);
            left -= index[at] * stride;
        }
        (left == 0).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_view_has_exactly_the_tensors_elements(axes in prop::collection::vec((1..5u64, 0..13u64), 0..4)) {
            let tensor = Tensor { start: 64, element: Element::Float16, device: 0, axes };
            let along = |starts: BTreeSet<u64>, (size, stride): (u64, u64)| {
                starts.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect::<BTreeSet<_>>()
            };
            let expected = tensor.axes.iter().map(|axis| (axis.0, 2 * axis.1)).fold([64].into(), along);
            let view = tensor.view().unwrap();
            let rows = (0..3).map(|axis| (view.sizes[axis].into(), view.strides[axis]));
            prop_assert_eq!(&rows.chain([(view.row_bytes / 2, 2)]).fold([view.start].into(), along), &expected);
            prop_assert_eq!(tensor.span().end, expected.last().unwrap() + 2);
            for address in expected {
                let Some(index) = tensor.index_at(address) else { continue };
                prop_assert_eq!(64 + 2 * index.iter().zip(&tensor.axes).map(|(at, axis)| at * axis.1).sum::<u64>(), address);
            }
        }
    }
}
