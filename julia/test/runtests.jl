using LinearAlgebra: Diagonal, Symmetric
using Softly, SparseArrays, Test

logits(T, shape...) = reshape(T.(5 .* sin.((1:prod(shape)) .^ 2)), shape)
# Of both signs: were it nearly constant along a row, the softmax's gradient would cancel to rounding noise.
gradient_of(y) = eltype(y).(cos.(LinearIndices(size(y))))

exact_logsumexp(x; dims) = log.(sum(exp.(big.(x)); dims))
exact_logsoftmax(x; dims) = big.(x) .- exact_logsumexp(x; dims)
exact_softmax(x; dims) = exp.(exact_logsoftmax(x; dims))
const OPERATIONS = [
    (softmax, softmax!, ∇softmax, exact_softmax),
    (logsoftmax, logsoftmax!, ∇logsoftmax, exact_logsoftmax),
    (logsumexp, logsumexp!, ∇logsumexp, exact_logsumexp),
]

tolerance(T) = T == Float16 ? eps(T) : 64eps(T)
close(got, exact) = size(got) == size(exact) && all(
    isapprox.(got, exact; rtol = tolerance(eltype(got)), atol = eps(zero(eltype(got)))))

@testset "Softly" begin

@testset "$f gives the exact values for $T along $dims" for (f, _, _, exact) in OPERATIONS,
    T in (Float16, Float32, Float64), dims in (1, 2, 3, (1, 3), 2:3, :)

    x = logits(T, 5, 33, 4)
    @test eltype(f(x; dims)) == T
    @test close(f(x; dims), exact(x; dims))
end

@testset "the defaults and edges are NNlib's" begin
    x = logits(Float32, 5, 3)
    @test softmax(x) == softmax(x; dims = 1) && logsoftmax(x) == logsoftmax(x; dims = 1)
    @test logsumexp(x) isa Float32 && logsumexp(x) ≈ log(sum(exp, x))
    @test softmax(1:3) == softmax([1, 2, 3]) == softmax([1.0, 2, 3])
    @test softmax(x; dims = 3) == ones(5, 3)
    @test softmax(fill(2.0)) == fill(1.0)
    @test softmax([0, -Inf]) == [1, 0]
    @test logsumexp(Float32[]) == -Inf && size(softmax(zeros(3, 0))) == (3, 0)
    halves = softmax!(reinterpret(Core.BFloat16, [0x4000, 0x4000]))
    @test reinterpret(UInt16, halves) == [0x3f00, 0x3f00]
end

@testset "$f! reads and writes views, and nothing beside them" for (f, f!, _, exact) in OPERATIONS
    parent = logits(Float64, 9, 8)
    for x in (view(parent, 2:7, 1:2:8), view(parent, 9:-1:1, 3), parent', PermutedDimsArray(parent, (2, 1)))
        expected = exact(x; dims = 1)
        around = fill(7.0, size(expected) .+ 2)
        out = view(around, (2:n+1 for n in size(expected))...)
        @test f!(out, x; dims = 1) === out
        @test close(out, expected) && count(==(7), around) == length(around) - length(out)
    end
    f === logsumexp || @test f!(copy(parent); dims = 2) == f(parent; dims = 2)
end

@testset "$gradient is the derivative along $dims" for (f, _, gradient, exact) in OPERATIONS, dims in (1, 2, :)
    x, step = logits(Float64, 4, 3), big"1e-30"
    y = f(x; dims)
    dy = gradient_of(y)
    nudged(i) = x .+ step .* (LinearIndices(x) .== i)
    slopes = [sum(dy .* (exact(nudged(i); dims) .- exact(x; dims))) / step for i in LinearIndices(x)]
    @test gradient(dy, f === logsumexp ? x : y; dims) ≈ slopes rtol = 1e-13
end

@testset "$f converts integers and ranges, for any type of out" for (f, f!, _, exact) in OPERATIONS
    for x in ([1 3 5; 2 4 7], Bool[1 0 1; 0 0 1], [1 2; 3 4] .> 1, 1:3, 1f0:3f0, reshape(1:6, 2, 3),
              reshape(1.0:6.0, 2, 3), (1.0:3.0)', view(reshape(1.0:6.0, 2, 3), :, 2:3))
        y = f(x; dims = 1)
        @test eltype(y) == float(eltype(x)) && y == f(float.(collect(x)); dims = 1)
        for T in (Float16, Float32, Float64)
            out = zeros(T, size(y))
            @test f!(out, x; dims = 1) === out && out == T.(y)
        end
    end
    large = [2049, 2048]  # which are one number in Float16
    expected = exact(large; dims = 1)
    @test close(f!(zeros(Float16, size(expected)), large; dims = 1), expected)
end

@testset "$f converts whatever is not strided, or has another type" for (f, f!, _, exact) in OPERATIONS
    square = logits(Float32, 3, 3)
    for x in (view(square, [3, 1], :), Diagonal(square), Symmetric(square), sparse(square), vec(view(square, 1:2, :)),
              [1//2, 3//4], big.(square), Real[1, 2.5], Any[1, 2.5])
        y = f(x; dims = 1)
        @test y isa Array{eltype(x) == Float32 ? Float32 : Float64} && close(y, exact(collect(x); dims = 1))
    end
    y = f(square; dims = 1)
    scattered = view(zeros(Float32, 4, 3), [4, 1, 2][1:size(y, 1)], :)
    @test f!(scattered, square; dims = 1) == y == f!(zeros(size(y)), square; dims = 1)
    @test f!(zeros(Float16, size(y)), square; dims = 1) == Float16.(y)
end

@testset "$gradient converts dy to the type of the other array" for (f, _, gradient, _) in OPERATIONS
    for T in (Float16, Float32, Float64)
        x = logits(T, 3, 4)
        y = f(x; dims = 1)
        saved, counts = f === logsumexp ? x : y, 1:length(y)
        for dy in (ones(Int, size(y)), reshape(counts, size(y)), reshape(counts ./ 2, size(y)), view(ones(3, 4), [1, 1, 1][1:size(y, 1)], :))
            dx = gradient(dy, saved; dims = 1)
            @test eltype(dx) == T && dx == gradient(T.(dy), saved; dims = 1)
        end
    end
end

@testset "a gradient converts x and y too" begin
    @test ∇logsumexp(Float32[2], [1, 2, 3]; dims = 1) == ∇logsumexp(2, 1:3) == ∇logsumexp(2.0, [1.0, 2, 3])
    @test ∇logsumexp!(zeros(Float32, 3), 2, 1:3) == Float32.(∇logsumexp(2, 1:3))
    @test ∇logsoftmax(Float32[1, 2], [0, -1]) == ∇logsoftmax([1.0, 2], [0.0, -1])
end

@testset "bad arguments are named" begin
    x = logits(Float32, 4, 3)
    @test_throws "dims is 0" softmax(x; dims = 0)
    @test_throws "ComplexF32" softmax(complex(x))
    @test_throws "out has shape [3, 4]" softmax!(zeros(Float32, 3, 4), x)
    @test_throws "out has shape [3, 1]" softmax!(zeros(Float32, 3, 1), [1, 2, 3])
    @test_throws "the output holds Int64" softmax!([1, 2, 3])
    @test_throws "the output is a range" softmax!(1.0:3.0)
    @test_throws "ComplexF64" ∇softmax([1.0im, 2], [0, 1])
    @test_throws "overlap" softmax!(view(x, 2:4, :), view(x, 1:3, :))
    @test_throws "host arrays take none" softmax(x; stream = C_NULL)
end

include("attention.jl")
include("device.jl")

@testset "the manual's code runs" begin
    page = read(joinpath(@__DIR__, "../../docs/julia-and-zig.md"), String)
    blocks = [found[1] for found in eachmatch(r"^```julia\n(.*?)^```"ms, page) if !occursin(r"using (CUDA|Flux)", found[1])]
    @test !isempty(blocks)
    include_string(Module(), join(blocks))
end

end
