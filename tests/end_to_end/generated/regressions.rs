//! The bugs that random kernels have found, each in its smallest form.

tests![];
