# softly's C interface, and how Julia's arrays and streams are described to it.

"The library, which is looked for at the first call."
library()::String = get(ENV, "SOFTLY_LIBRARY", "libsoftly.so.0")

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

# These three stop after the last field that is needed here. The library gives the others their defaults.

struct COptions
    size::Csize_t
    axis::Int32
    axis_count::Int32
    axes::Ptr{Int32}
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
end

const CPU, CUDA = 0, 1
const BAD_TYPE, BAD_VALUE, OUT_OF_MEMORY = 1, 2, 3

dtype(::Type{Float16})::Int32 = 1
dtype(::Type{Core.BFloat16})::Int32 = 2
dtype(::Type{Float32})::Int32 = 3
dtype(::Type{Float64})::Int32 = 4
dtype(T::Type) = throw(ArgumentError("an array holds $T; it must hold Float16, BFloat16, Float32 or Float64"))

on_host(array::AbstractArray)::Bool = pointer(array) isa Ptr

stream_handle(stream::Ptr)::Ptr{Cvoid} = stream
stream_handle(stream)::Ptr{Cvoid} = stream.handle

function target(arrays::Tuple, stream)::CTarget
    if isnothing(stream) ? !all(on_host, arrays) : any(on_host, arrays)
        throw(ArgumentError("device arrays need `stream`, and host arrays take none"))
    end
    backend, handle = isnothing(stream) ? (CPU, C_NULL) : (CUDA, stream_handle(stream))
    return CTarget(sizeof(CTarget), backend, -1, handle)
end

"The axes, from 0. As in Base, an array has extent 1 in every dimension beyond its last."
function row_axes(dims, rank::Int)::Vector{Int32}
    dims isa Colon && return 0:rank-1
    all(dim -> dim isa Integer && dim >= 1, dims) || throw(ArgumentError("dims is $dims; each must be 1 or more"))
    return [dim - 1 for dim in unique(dims) if dim <= rank]
end

function check(status::Cint)::Nothing
    status == 0 && return
    status == OUT_OF_MEMORY && throw(OutOfMemoryError())
    message = unsafe_string(@ccall library().softly_last_error()::Cstring)
    throw(status in (BAD_TYPE, BAD_VALUE) ? ArgumentError(message) : SoftlyError(message))
end

"Calls `body(array, options, target)`, where `array(i)` points to the description of `arrays[i]`."
function call(body::Function, arrays::Tuple, dims, stream)::Nothing
    axes = row_axes(dims, ndims(last(arrays)))
    types = map(dtype ∘ eltype, arrays)
    layouts = map(array -> Int64[size(array)..., strides(array)...], arrays)
    GC.@preserve arrays axes layouts begin
        described = collect(map(arrays, types, layouts) do array, type, layout
            data = reinterpret(Ptr{Cvoid}, pointer(array))
            CArray(data, type, ndims(array), pointer(layout), pointer(layout, ndims(array) + 1))
        end)
        options = COptions(sizeof(COptions), 0, length(axes), pointer(axes))
        GC.@preserve described check(body(i -> pointer(described, i), options, target(arrays, stream)))
    end
end
