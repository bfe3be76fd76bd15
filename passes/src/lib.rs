//! The passes that lower mgpu to PTX.
