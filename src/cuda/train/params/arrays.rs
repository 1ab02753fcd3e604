// For `kernels/train/arrays.cu` and `team.cuh`.

kernel_constants! {
    /// A block of any kernel that sums in teams.
    TEAM_BLOCK = 256;

    /// The step's own; `arrays.rs` checks that they agree.
    CONTRACT_AXES = 5;
    /// Neighbouring results of a team, in the wider of the two kernels.
    CONTRACT_WIDTH = 4;

    FUNCTION_SIGMOID = 0;
    FUNCTION_SOFTMAX = 1;
    FUNCTION_STANDARDISE = 2;
    FUNCTION_SHARES = 3;
}

kernel_structs! {
    /// The threads that share a result: those whose indices differ only in `bits` bits, from `first_bit` up.
    struct Team {
        first_bit: i32,
        bits: i32,
    }

    struct ContractAxis {
        side: u32,
        /// Of the left and right factors, the addend and the output.
        strides: Array<i32, 4>,
    }

    struct ContractParams {
        left: Ptr<f32>,
        right: Ptr<f32>,
        addend: Ptr<f32>,
        output: Ptr<f32>,
        /// Both lists have the fastest axis first, and end with sides of 1. The first kept one counts teams.
        kept: Array<ContractAxis, CONTRACT_AXES>,
        summed: Array<ContractAxis, 2>,
        teams: u32,
        team: Team,
        scale: f32,
        add: i32,
    }

    struct ApplyParams {
        input: Ptr<f32>,
        output: Ptr<f32>,
        /// Null in the forward pass.
        output_gradient: Ptr<f32>,
        input_gradient: Ptr<f32>,
        function: i32,
        epsilon: f32,
        sets: u32,
        positions: u32,
        groups: u32,
        members: u32,
        team: Team,
    }
}
