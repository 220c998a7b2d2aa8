# The keywords that every function takes.

"An option that is one number, or an array that broadcasts against the rows."
const PerRow{T} = Union{Nothing,T,AbstractArray{<:T}}

Base.@kwdef struct Options
    dims::Any
    stream::Any = nothing
    scale::PerRow{Real} = nothing
    softcap::Union{Nothing,Real} = nothing
    bias::Union{Nothing,AbstractArray{<:Real}} = nothing
    bias_scale::PerRow{Real} = nothing
    where::Union{Nothing,AbstractArray{Bool}} = nothing
    lengths::PerRow{Integer} = nothing
    causal::Bool = false
    window::Union{Nothing,Integer} = nothing
    query_start::PerRow{Integer} = nothing
    sink::PerRow{Real} = nothing
    empty::Union{Nothing,Symbol} = nothing
end

changed(options::Options; changes...)::Options =
    Options(; (name => getfield(options, name) for name in fieldnames(Options))..., changes...)

"The dimensions that a row spans. As in Base, an array has extent 1 in every dimension beyond its last."
function row_dims(dims, rank::Int)::Vector{Int}
    dims isa Colon && return 1:rank
    all(dim -> dim isa Integer && dim >= 1, dims) || throw(ArgumentError("dims is $dims; each must be 1 or more"))
    return [dim for dim in unique(dims) if dim <= rank]
end
