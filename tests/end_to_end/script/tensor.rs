//! A dense table of numbers.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensor {
    pub shape: Vec<i64>,
    /// In row-major order. A float is the bits of an `f64`.
    pub data: Vec<i64>,
    /// Of a view: it goes through a tile that starts outside.
    pub misplaced: bool,
    /// Of a sum that no wait has given back: the number of its last product. Otherwise 0.
    pub product: usize,
}

pub fn coordinates(shape: &[i64]) -> impl Iterator<Item = Vec<i64>> {
    let coordinate = |n: i64| (0..shape.len()).map(|d| n / shape[d + 1..].iter().product::<i64>() % shape[d]).collect();
    (0..shape.iter().product()).map(coordinate)
}

impl Tensor {
    pub fn new(shape: &[i64], data: impl IntoIterator<Item = i64>) -> Self {
        Self { shape: shape.to_vec(), data: data.into_iter().collect(), misplaced: false, product: 0 }
    }

    pub fn from_fn(shape: &[i64], mut element: impl FnMut(&[i64]) -> i64) -> Self {
        let mut at = vec![0; shape.len()];
        let next = |_| {
            let n = element(&at);
            for d in (0..shape.len()).rev() {
                at[d] = (at[d] + 1) % shape[d];
                if at[d] > 0 {
                    break;
                }
            }
            n
        };
        Self::new(shape, (0..shape.iter().product()).map(next))
    }

    pub fn scalar(&self) -> i64 {
        self.data[0]
    }

    pub fn position(&self, at: &[i64]) -> Option<usize> {
        let digit = |n, (&c, &extent): (&i64, &i64)| (0..extent).contains(&c).then(|| n * extent + c);
        at.iter().zip(&self.shape).try_fold(0, digit).map(|n| n as usize)
    }

    pub fn get(&self, at: &[i64]) -> Option<i64> {
        self.position(at).map(|position| self.data[position])
    }

    #[track_caller]
    pub fn at(&self, at: &[i64]) -> i64 {
        self.get(at).expect("a script keeps within its vectors")
    }
}
