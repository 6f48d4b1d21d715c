//! The fields of XLA's messages that Tracelo uses, with their numbers in `compile_options.proto` and `xla_data.proto`.

use std::collections::BTreeMap;

pub use prost::Message;

#[derive(Clone, Message)]
pub struct CompileOptions {
    #[prost(message, tag = "3")]
    pub executable_build_options: Option<BuildOptions>,
    #[prost(btree_map = "string, message", tag = "7")]
    pub env_option_overrides: BTreeMap<String, OptionOverride>,
}

#[derive(Clone, Message)]
pub struct BuildOptions {
    #[prost(int64, tag = "1")]
    pub device_ordinal: i64,
    #[prost(int64, tag = "4")]
    pub num_replicas: i64,
    #[prost(int64, tag = "5")]
    pub num_partitions: i64,
    #[prost(bool, tag = "6")]
    pub use_spmd_partitioning: bool,
    #[prost(message, tag = "9")]
    pub device_assignment: Option<DeviceAssignment>,
    #[prost(bool, repeated, tag = "12")]
    pub allow_spmd_sharding_propagation_to_output: Vec<bool>,
    #[prost(bool, repeated, tag = "18")]
    pub allow_spmd_sharding_propagation_to_parameters: Vec<bool>,
    #[prost(bool, tag = "19")]
    pub use_shardy_partitioner: bool,
}

#[derive(Clone, Message)]
pub struct DeviceAssignment {
    #[prost(int32, tag = "1")]
    pub replica_count: i32,
    #[prost(int32, tag = "2")]
    pub computation_count: i32,
    #[prost(message, repeated, tag = "3")]
    pub computation_devices: Vec<ComputationDevice>,
}

#[derive(Clone, Message)]
pub struct ComputationDevice {
    #[prost(int64, repeated, tag = "1")]
    pub replica_device_ids: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OptionOverride {
    #[prost(bool, optional, tag = "2")]
    pub bool_field: Option<bool>,
}

#[derive(Message)]
pub struct OpSharding {
    #[prost(int32, tag = "1")]
    pub r#type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub tile_assignment_dimensions: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub tile_assignment_devices: Vec<i64>,
    #[prost(bool, tag = "6")]
    pub replicate_on_last_tile_dim: bool,
    #[prost(int32, repeated, tag = "8")]
    pub last_tile_dims: Vec<i32>,
}

impl OpSharding {
    pub const REPLICATED: i32 = 0;
    pub const TILED: i32 = 3;
    pub const UNREDUCED: i32 = 6;
}

impl BuildOptions {
    /// Returns the numbers of replicas and of partitions. A number that is not given is one.
    pub fn grid(&self) -> [usize; 2] {
        [self.num_replicas, self.num_partitions].map(|count| count.max(1) as usize)
    }
}

impl DeviceAssignment {
    /// Makes an assignment. `devices` lists all the partitions of the first replica, then those of the next.
    pub fn new(replicas: usize, devices: &[usize]) -> Self {
        let partitions = devices.len() / replicas;
        let of_partition = |first: usize| ComputationDevice {
            replica_device_ids: devices[first..].iter().step_by(partitions).map(|&id| id as i64).collect(),
        };
        Self {
            replica_count: replicas as i32,
            computation_count: partitions as i32,
            computation_devices: (0..partitions).map(of_partition).collect(),
        }
    }

    /// The inverse of [`Self::new`].
    pub fn devices(&self, replicas: usize) -> Option<Vec<i64>> {
        let of_replica = |replica| {
            self.computation_devices.iter().map(move |it| it.replica_device_ids.get(replica).copied())
        };
        (0..replicas).flat_map(of_replica).collect()
    }
}
