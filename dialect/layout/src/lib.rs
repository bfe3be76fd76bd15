//! Index algebra and register layouts of mgpu, as plain data.
