# Arrays in a GPU's memory, made with CUDA's driver alone. They show of themselves what CUDA.jl's do.
primitive type DevicePointer 64 end

struct DeviceArray{T,N} <: AbstractArray{T,N}
    data::Ptr{T}
    size::Dims{N}
    strides::Dims{N}
end
Base.size(x::DeviceArray) = x.size
Base.strides(x::DeviceArray) = x.strides
Base.pointer(x::DeviceArray) = reinterpret(DevicePointer, x.data)

const HAS_GPU =
    (@ccall Softly.library().softly_backend_info(Softly.CUDA::Int32, Ref{Cstring}()::Ref{Cstring})::Cint) == 0
const DRIVER = "libcuda.so.1"
const STREAM = Ref{Ptr{Cvoid}}()
succeed(status) = status == 0 || error("CUDA's driver returned $status")

"Makes a stream that the default one does not wait for."
function start_gpu()
    context = Ref{Ptr{Cvoid}}()
    succeed(@ccall DRIVER.cuDevicePrimaryCtxRetain(context::Ref{Ptr{Cvoid}}, 0::Cint)::Cint)
    succeed(@ccall DRIVER.cuCtxSetCurrent(context[]::Ptr{Cvoid})::Cint)
    succeed(@ccall DRIVER.cuStreamCreate(STREAM::Ref{Ptr{Cvoid}}, 1::Cuint)::Cint)
    return (; handle = STREAM[])
end

function Base.similar(::DeviceArray, ::Type{T}, shape::Dims) where {T}
    data = Ref{Ptr{T}}()
    succeed(@ccall DRIVER.cuMemAlloc_v2(data::Ptr{Cvoid}, (prod(shape) * sizeof(T))::Csize_t)::Cint)
    return DeviceArray(data[], shape, Base.size_to_strides(1, shape...))
end

function transfer(to, from, bytes)
    succeed(@ccall DRIVER.cuMemcpyAsync(to::Ptr{Cvoid}, from::Ptr{Cvoid}, bytes::Csize_t, STREAM[]::Ptr{Cvoid})::Cint)
    succeed(@ccall DRIVER.cuStreamSynchronize(STREAM[]::Ptr{Cvoid})::Cint)
end

posing(host::Array) = DeviceArray(pointer(host), size(host), strides(host))

function on_gpu(host::Array)
    x = similar(posing(host))
    transfer(x.data, host, sizeof(host))
    return x
end

"Of a dense array."
function Base.Array(x::DeviceArray{T}) where {T}
    host = Array{T}(undef, size(x))
    transfer(host, x.data, sizeof(host))
    return host
end

@testset "a device array goes to CUDA, on its stream" begin
    host = Float32[1, 2]
    x = posing(host)
    @test_throws "device arrays need `stream`" softmax!(x)
    HAS_GPU || @test_throws "cuda back end is unavailable" softmax!(x; stream = C_NULL)
    @test host == [1, 2]
    target = Softly.target([x], (; handle = Ptr{Int}(8)))
    @test (target.backend, target.stream) == (Softly.CUDA, Ptr{Cvoid}(8))
end

if !HAS_GPU
    println("device memory: skipped")
else
    stream = start_gpu()

    @testset "$f on a GPU, for $T along $dims" for (f, f!, gradient, exact) in OPERATIONS,
        T in (Float16, Float32, Float64), dims in (1, 2)

        host = logits(T, 300, 7)
        x = on_gpu(host)
        y = f(x; dims, stream)
        @test close(Array(y), exact(host; dims))

        every_other = DeviceArray(x.data, (150, 7), (2, 300))
        @test close(Array(f(every_other; dims, stream)), exact(host[1:2:end, :]; dims))

        dy, saved = gradient_of(y), f === logsumexp ? x : y
        expected = gradient(Float64.(dy), Float64.(Array(saved)); dims)
        @test Array(gradient(on_gpu(dy), saved; dims, stream)) ≈ expected rtol = tolerance(T)
        f === logsumexp || @test Array(f!(x; dims, stream)) == Array(y)
    end

    @testset "the logsumexp of a whole device array is a number" begin
        host = logits(Float32, 300, 7)
        @test logsumexp(on_gpu(host); stream) ≈ logsumexp(host)
    end
end
