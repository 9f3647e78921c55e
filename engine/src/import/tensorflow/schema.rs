//! The fields of TensorFlow's `config.proto` and `step_stats.proto` that tell of memory.

use prost::Message;

#[derive(Message)]
pub struct RunMetadata {
    #[prost(message, optional, tag = "1")]
    pub step_stats: Option<StepStats>,
}

#[derive(Message)]
pub struct StepStats {
    #[prost(message, repeated, tag = "1")]
    pub dev_stats: Vec<DeviceStepStats>,
}

#[derive(Message)]
pub struct DeviceStepStats {
    #[prost(string, tag = "1")]
    pub device: String,
    #[prost(message, repeated, tag = "2")]
    pub node_stats: Vec<NodeExecStats>,
}

#[derive(Message)]
pub struct NodeExecStats {
    #[prost(bytes, tag = "1")]
    pub node_name: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub all_start_micros: i64,
    #[prost(message, repeated, tag = "6")]
    pub memory: Vec<AllocatorMemoryUsed>,
}

#[derive(Message)]
pub struct AllocatorMemoryUsed {
    #[prost(string, tag = "1")]
    pub allocator_name: String,
    #[prost(message, repeated, tag = "6")]
    pub allocation_records: Vec<AllocationRecord>,
}

#[derive(Message)]
pub struct AllocationRecord {
    #[prost(int64, tag = "1")]
    pub alloc_micros: i64,
    /// Negative for a free.
    #[prost(int64, tag = "2")]
    pub alloc_bytes: i64,
}
