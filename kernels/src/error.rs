/// Anything that keeps an entry from running to a good end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name, the arrays or the options do not fit.
    #[error("{0}")]
    Refused(String),
    /// A kernel did not compile or launch, or it faulted.
    #[error(transparent)]
    Kernel(#[from] mgpu::Error),
}

/// Returns [`Error::Refused`] with this message, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Refused(format!($($message)+)));
        }
    };
}

pub(crate) use require;
