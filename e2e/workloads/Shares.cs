// Spends known CPU time in two overloads and in the framework's precompiled code, and prints `spent FUNCTION NS`.
// With an argument it goes on until a file of that name exists.
using System;
using System.IO;
using System.Numerics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

namespace Shop
{
    class Cart<T>
    {
        public class Line
        {
            [MethodImpl(MethodImplOptions.NoInlining)]
            public static long Sum(int seed)
            {
                long sum = seed;
                for (int i = 0; i < 20000; i++) sum = sum * 31 + i;
                return sum;
            }

            [MethodImpl(MethodImplOptions.NoInlining)]
            public static long Sum(long seed, string note)
            {
                for (int i = 0; i < 20000; i++) seed = seed * 33 + i;
                return seed;
            }
        }
    }

    static class Program
    {
        const int ThreadCpuClock = 3;
        static long total;

        [DllImport("libc")]
        static extern int clock_gettime(int clock, long[] time);

        static long CpuNs()
        {
            var time = new long[2];
            clock_gettime(ThreadCpuClock, time);
            return time[0] * 1000000000 + time[1];
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Spend(string name, long ms, Action work)
        {
            long start = CpuNs();
            while (CpuNs() - start < ms * 1000000)
                for (int i = 0; i < 10; i++) work();
            Console.WriteLine($"spent Shop.Program.{name} {CpuNs() - start}");
        }

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Small() => total += Cart<int>.Line.Sum(1) + Cart<string>.Line.Sum(2);

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Large() => total += Cart<int>.Line.Sum(1, "");

        [MethodImpl(MethodImplOptions.NoInlining)]
        static void Power() => total += BigInteger.Pow(7, 5000).GetByteCount();

        static void Main(string[] arguments)
        {
            Console.WriteLine($"ready {Environment.ProcessId}");
            do
            {
                Spend("Small", 200, Small);
                Spend("Large", 500, Large);
                var thread = new Thread(() => Spend("Power", 300, Power));
                thread.Start();
                thread.Join();
            } while (arguments.Length > 0 && !File.Exists(arguments[0]));
        }
    }
}
