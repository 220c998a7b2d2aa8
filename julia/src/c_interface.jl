# softly's C interface, and how Julia's arrays and streams are described to it.

"The library, which is looked for at the first call."
library()::String = get(ENV, "SOFTLY_LIBRARY", Sys.iswindows() ? "libsoftly.dll" : Sys.isapple() ? "libsoftly.0.dylib" : "libsoftly.so.0")

"The back end is missing, or its device failed. A bad argument is an `ArgumentError`."
struct SoftlyError <: Exception
    message::String
end

Base.showerror(io::IO, error::SoftlyError) = print(io, "SoftlyError: ", error.message)

struct CArray
    data::Ptr{Cvoid}
    dtype::Int32
    rank::Int32
    shape::Ptr{Int64}
    strides::Ptr{Int64}
end

struct CPerRow{T}
    array::Ptr{CArray}
    value::T
end

# These three stop after the last field that is needed here. The library gives the others their defaults.

struct COptions
    size::Csize_t
    axis::Int32
    axis_count::Int32
    axes::Ptr{Int32}
    empty::Int64
    scale::CPerRow{Float64}
    softcap::Float64
    bias::Ptr{CArray}
    bias_scale::CPerRow{Float64}
    where::Ptr{CArray}
    lengths::CPerRow{Int64}
    causal::Int64
    window::Int64
    query_start::CPerRow{Int64}
    sink::CPerRow{Float64}
end

struct CTarget
    size::Csize_t
    backend::Int32
    device::Int32
    stream::Ptr{Cvoid}
end

struct CGradient
    size::Csize_t
    x::Ptr{CArray}
    out::Ptr{CArray}
    out_gradient::Ptr{CArray}
    x_gradient::Ptr{CArray}
    bias_gradient::Ptr{CArray}
    sink_gradient::Ptr{CArray}
end

const CPU, CUDA = 0, 1
const BAD_TYPE, BAD_VALUE, OUT_OF_MEMORY = 1, 2, 3

dtype(::Type{Float16})::Int32 = 1
dtype(::Type{Core.BFloat16})::Int32 = 2
dtype(::Type{Float32})::Int32 = 3
dtype(::Type{Float64})::Int32 = 4
dtype(::Type{Bool})::Int32 = 5
dtype(::Type{Int32})::Int32 = 6
dtype(::Type{Int64})::Int32 = 7

on_host(array::AbstractArray)::Bool = pointer(array) isa Ptr

stream_handle(stream::Ptr)::Ptr{Cvoid} = stream
stream_handle(stream)::Ptr{Cvoid} = stream.handle

function target(arrays::Vector, stream)::CTarget
    if isnothing(stream) ? !all(on_host, arrays) : any(on_host, arrays)
        throw(ArgumentError("device arrays need `stream`, and host arrays take none"))
    end
    backend, handle = isnothing(stream) ? (CPU, C_NULL) : (CUDA, stream_handle(stream))
    return CTarget(sizeof(CTarget), backend, -1, handle)
end

function check(status::Cint)::Nothing
    status == 0 && return
    status == OUT_OF_MEMORY && throw(OutOfMemoryError())
    message = unsafe_string(@ccall library().softly_last_error()::Cstring)
    throw(status in (BAD_TYPE, BAD_VALUE) ? ArgumentError(message) : SoftlyError(message))
end

"""
Describes a call's arrays, and keeps the descriptions alive. Each array gets `rank` axes, so it broadcasts as in Julia.
The library finds the keys along its last axis and the queries before them, so for a diagonal the axes are reversed.
"""
struct Describer
    rank::Int
    reverses::Bool
    arrays::Vector{Any}
    descriptions::Vector{Any}
end

(::Describer)(::Nothing)::Ptr{CArray} = C_NULL

function (describe::Describer)(array::AbstractArray)::Ptr{CArray}
    rank, order = max(describe.rank, ndims(array)), describe.reverses ? reverse : identity
    layout = Int64[order([size(array, dim) for dim in 1:rank]); order([strides(array)..., zeros(Int, rank - ndims(array))...])]
    data = reinterpret(Ptr{Cvoid}, pointer(array))
    described = [CArray(data, dtype(eltype(array)), rank, pointer(layout), pointer(layout, rank + 1))]
    push!(describe.arrays, array)
    push!(describe.descriptions, layout, described)
    return pointer(described)
end

"In C, 0 stands for none."
positive(name::Symbol, value) =
    isnothing(value) ? 0 : value > 0 ? value : throw(ArgumentError("$name is $value; it must be positive, or nothing"))

function c_options(describe::Describer, o::Options, axes::Vector{Int32})::COptions
    per_row(value, none::T) where {T} =
        value isa AbstractArray ? CPerRow(describe(readable(T, value)), none) : CPerRow{T}(C_NULL, something(value, none))
    # In C, the ends of the range stand for none.
    position(value, none) = per_row(value isa Integer ? clamp(value, -typemax(Int64) + 1, typemax(Int64) - 1) : value, none)
    empty = findfirst(==(o.empty), (nothing, :nan, :zero))
    isnothing(empty) && throw(ArgumentError("empty is $(repr(o.empty)); it must be :nan, :zero or nothing"))
    return COptions(sizeof(COptions), 0, length(axes), pointer(axes), empty - 1, per_row(o.scale, 1.0),
                    positive(:softcap, o.softcap), describe(readable(Float64, o.bias)), per_row(o.bias_scale, 1.0),
                    describe(readable(Bool, o.where)), position(o.lengths, typemax(Int64)), o.causal,
                    positive(:window, o.window), position(o.query_start, typemin(Int64)), per_row(o.sink, -Inf))
end

"Calls `body(options, target, arrays...)` with their C forms. The rows are those of an array of `rank` dimensions."
function call(body::Function, options::Options, rank::Int, arrays...)::Nothing
    describe = Describer(rank, options.causal || !isnothing(options.window), [], [])
    axes = Int32[describe.reverses ? rank - dim : dim - 1 for dim in row_dims(options.dims, rank)]
    GC.@preserve describe axes begin
        described, settings = map(describe, arrays), c_options(describe, options, axes)
        check(body(settings, target(describe.arrays, options.stream), described...))
    end
end
